/* A bounded cache of nodes' descriptors, which saves walking from the root for each request. */
#pragma once

#include "fs/core/core.h"
#include "fs/nodes/types.h"

/* The server's lock guards it, and every function here is Locked. It empties as nodes are freed. */
struct fs_fd_cache {
	struct fs_core *core;
	struct fs_fd *fds; /* the least recently used comes first */
	unsigned count, max;
};

/* Returns a node's cached descriptor with a reference, or NULL. */
struct fs_fd *fs_cache_find(struct fs_fd_cache *cache, struct fs_node *node);

/* Caches a node's descriptor. A lasting entry, for a node with no name left, does not age out. */
void fs_cache_add(struct fs_fd_cache *cache, struct fs_node *node, struct fs_fd *fd, bool lasting);
void fs_cache_drop(struct fs_fd_cache *cache, struct fs_node *node);

/*
 * Drops the entries that were last used before a time, since an open descriptor keeps the host from
 * unmounting. Returns true if there are more to drop later.
 */
bool fs_cache_age(struct fs_fd_cache *cache, int64_t before_ms);
