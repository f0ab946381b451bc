/*
 * From nodes to the host's files. This is the confinement: one name at a time beneath a descriptor,
 * never "..", never through a symlink, never into one of the kernel's own file systems, and always
 * as O_PATH, so that no device or FIFO is opened. Each returns 0 or -errno.
 */
#pragma once

#include <limits.h>

#include "fs/core/fd.h"

/* With the name "", of dir_fd itself. */
int fs_stat(int dir_fd, const char *name, struct statx *out);

/* Describes what a name in dir holds. With out, it also opens it. */
int fs_find(struct fs_server *server, const struct fs_node *dir, int dir_fd, const char *name,
	    struct fs_found *found, struct fs_fd **out);

/* What a node is wanted for. A file may be known through several mounts, some read-only. */
struct fs_purpose {
	bool change;
	uint32_t mount; /* if not 0, the number of the mount to prefer */
};

#define FS_TO_READ ((struct fs_purpose){ 0 })
#define FS_TO_CHANGE ((struct fs_purpose){ .change = true })

/*
 * A descriptor of any kind for a node's file, and its status unless stat is NULL. -ESTALE if it
 * cannot be found.
 */
int fs_node_open(struct fs_server *server, struct fs_node *node, struct fs_purpose purpose,
		 struct fs_fd **out, struct statx *stat);
int fs_node_stat(struct fs_server *server, struct fs_node *node, struct statx *out);
int fs_dir_open(struct fs_server *server, struct fs_node *dir, struct fs_fd **out);

/*
 * These enclose the time from before a name is moved or removed on the host until the nodes have
 * followed. Whoever misses a name in one of the two directories meanwhile waits, and nobody else.
 * The second is Locked.
 */
void fs_rename_begin(struct fs_server *server, struct fs_node *from, struct fs_node *to);
void fs_rename_end(struct fs_server *server, struct fs_node *from, struct fs_node *to);
