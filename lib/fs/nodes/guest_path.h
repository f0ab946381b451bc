/* The paths by which the agent reaches nodes in the guest. Every function here is Locked. */
#pragma once

#include "fs/nodes/node.h"

/*
 * Builds the path of a bind source or a directory at the end of buffer, starting from "." for the
 * share's root. Returns 0, -ENAMETOOLONG, or -ENOENT if no path leads to the node.
 */
int fs_guest_path(const struct fs_nodes *nodes, const struct fs_node *node,
		  char buffer[static PATH_MAX], char **out);

/* Returns the bind source that the agent has mounted on a name, or NULL. */
struct fs_node *fs_bind_source_at(struct fs_nodes *nodes, const struct fs_node *dir,
				  const char *text);

/* Fills in FS_FEED_MOUNT for the stub at a name, except for the pid. Returns its end, or NULL. */
char *fs_stub_encode(struct fs_nodes *nodes, const struct fs_node *dir, const char *text,
		     struct fs_feed_mount *out);
