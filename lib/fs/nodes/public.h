/*
 * Showing only what everybody on the host may read. That applies in one folder of the share, within
 * the mounts that are nested in its root: those hold the host's own programs and settings.
 */
#pragma once

#include "fs/nodes/node.h"

/* Notes how deep in that folder a file lies. Returns -ENOENT if the guest may not see it. */
int fs_public_check(const struct fs_nodes *nodes, const struct fs_node *dir, const char *name,
		    struct fs_found *found);

/* Tells whether a name of a folder's listing is to be left out. */
bool fs_public_omits(const struct fs_node *dir, int dir_fd, const char *name);
