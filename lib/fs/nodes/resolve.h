/*
 * Finding the host's file for a node. This is what confines the guest to the share. It resolves one
 * name at a time beneath a descriptor, and never follows "..", a symlink, or a mount of one of the
 * kernel's own file systems. It opens only with O_PATH, so it opens no device or FIFO. Each
 * function returns 0 or -errno.
 */
#pragma once

#include "fs/nodes/node.h"

/* Describes what the guest sees under a name in dir, and opens it unless out is NULL. */
int fs_find(struct fs_nodes *nodes, struct fs_node *dir, struct fs_fd *dir_fd, const char *name,
	    struct fs_found *found, struct fs_fd **out);

/* Does the same for what the host has under a name, whether or not it is held or hidden. */
int fs_find_at(struct fs_nodes *nodes, const struct fs_node *dir, int dir_fd, const char *name,
	       struct fs_found *found, struct fs_fd **out);

/* What a node is wanted for. A file may be known through several mounts, some read-only. */
struct fs_purpose {
	bool change;
	bool current_name; /* prefer a name that it has now to a handle, whose name may be gone */
	uint32_t mount;	   /* the number of the mount to prefer, or 0 */
};

#define FS_TO_READ ((struct fs_purpose){ 0 })

/*
 * Gives a descriptor of any kind for a node's file, and its attributes unless stat is NULL. Returns
 * -ESTALE if the file cannot be found.
 */
int fs_node_open(struct fs_nodes *nodes, struct fs_node *node, struct fs_purpose purpose,
		 struct fs_fd **out, struct statx *stat);
int fs_node_stat(struct fs_nodes *nodes, struct fs_node *node, struct statx *out);
int fs_dir_open(struct fs_nodes *nodes, struct fs_node *dir, struct fs_fd **out);

/*
 * These two enclose the time from before a name is moved or removed on the host until the nodes
 * show that. Only a request that misses a name in one of the two directories waits meanwhile. The
 * second is Locked.
 */
void fs_rename_begin(struct fs_nodes *nodes, struct fs_node *from, struct fs_node *to);
void fs_rename_end(struct fs_nodes *nodes, struct fs_node *from, struct fs_node *to);
