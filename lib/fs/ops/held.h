/* What the nodes need in order to follow the files that hold/ keeps elsewhere. */
#pragma once

#include "fs/nodes/types.h"

/* The upcall find_seen. context is the server. */
int fs_held_find(void *context, struct fs_node *dir, struct fs_fd *dir_fd, const char *name,
		 struct fs_found *found, struct fs_fd **out);

/* The callback replaced of struct fs_holding. */
void fs_held_replace(void *context, const struct statx *old, int fd);
