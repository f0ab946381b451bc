/*
 * The only calls that go from a lower part of the file server to a higher one. server.c fills the
 * table in. Each call but the first is made with the server's lock held.
 */
#pragma once

#include "fs/nodes/types.h"
#include "protocol/fs_feed.h"

struct fs_upcalls {
	void *context;
	/* Does the work of fs_find. */
	int (*find_seen)(void *context, struct fs_node *dir, struct fs_fd *dir_fd, const char *name,
			 struct fs_found *found, struct fs_fd **out);
	/* Says that a node which has a watch is about to be freed. */
	void (*freeing_watched)(void *context, struct fs_node *node);
	/* Says that a process outside the sandbox has opened a leased file. */
	void (*opened_externally)(void *context, const struct fs_node *node);
	/* Fills in an FS_FEED_WAITERS message, and returns its end. */
	char *(*encode_waiters)(void *context, struct fs_feed_change *out);
};
