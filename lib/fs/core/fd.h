/* Counted descriptors, and the bounded cache that saves walking from the root for each request. */
#pragma once

#include "fs/nodes/node.h"

/* Takes fd. */
struct fs_fd *fs_fd_new(int fd);

static inline struct fs_fd *fs_fd_get(struct fs_fd *fd)
{
	fd->refs++;
	return fd;
}

/* Accepts NULL. Not with the lock held: closing can take long. */
void fs_fd_put(struct fs_fd *fd);
BH_DEFINE_AUTO(struct fs_fd *, fs_fd_put)

/*
 * A path to a descriptor's own file, even a symlink, for calls that take no O_PATH descriptor. It
 * is relative to the working directory of a thread that serves requests.
 */
struct fs_fd_path {
	char text[12];
};
struct fs_fd_path fs_fd_path(int fd);

/* Opens a descriptor's file anew. Only for a regular file or a directory. Returns fd or -errno. */
int fs_reopen(int fd, int flags);

/* Locked. The node's cached descriptor with a reference, or NULL. */
struct fs_fd *fs_cache_find(struct fs_server *server, struct fs_node *node);

/* Locked. A lasting entry, for a node with no name left, yields only to lack of room. */
void fs_cache_add(struct fs_server *server, struct fs_node *node, struct fs_fd *fd, bool lasting);
void fs_cache_drop(struct fs_server *server, struct fs_node *node);

/*
 * Locked. Drops what was last used before a time, since an open descriptor keeps the host from
 * unmounting. True if there is more to drop later.
 */
bool fs_cache_age(struct fs_server *server, int64_t before_ms);
