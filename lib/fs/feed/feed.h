/*
 * The server's end of the change feed: the queue of changes that the guest has yet to learn of.
 * protocol/fs_feed.h has the messages, and docs/file-cache.md explains the whole.
 */
#pragma once

#include "fs/feed/missed.h"

/* The server's lock guards it, except for replayer_pid. Functions are Locked unless they say. */
struct fs_feed {
	struct fs_core *core;
	struct fs_nodes *nodes;
	const struct fs_upcalls *upcalls;

	struct fs_change *changes;
	struct fs_change *late; /* these are replayed only when no other change waits */
	unsigned change_count, late_count;
	struct fs_change *replaying; /* the change that the agent has now */
	struct fs_parked *fetch;     /* the agent's FS_FEED_NEXT, while it waits for a change */
	atomic_uint replayer_pid;    /* the process that sends it, or 0 before the first */
	struct fs_missed missed;
};

/* It needs no lock. */
void fs_feed_init(struct fs_feed *feed, struct fs_nodes *nodes, const struct fs_upcalls *upcalls);

/* Drops every change, and abandons the requests that wait. */
void fs_feed_clear(struct fs_feed *feed);

/* Queues a change to a name. to_dir and to are only for a move. */
void fs_feed_add_full(struct fs_feed *feed, unsigned kind, unsigned flags, struct fs_node *dir,
		      const char *name, struct fs_node *to_dir, const char *to);

static inline void fs_feed_add(struct fs_feed *feed, unsigned kind, struct fs_node *dir,
			       const char *name)
{
	fs_feed_add_full(feed, kind, 0, dir, name, NULL, NULL);
}

/* Queues a write under each name that the guest knows a file by. */
void fs_feed_add_file(struct fs_feed *feed, struct fs_node *node, unsigned flags);

/*
 * Queues a refresh of each node that got a brief timeout since a time, or with BH_FOREVER of all.
 */
void fs_feed_add_sweep(struct fs_feed *feed, int64_t since_ms);

/* Has the guest drop its caches, and tells its watchers, after the host's events were lost. */
void fs_feed_lost(struct fs_feed *feed);

/* Queues FS_FEED_OVERFLOW if events were missed. Returns true if it must be called again later. */
bool fs_feed_report_missed(struct fs_feed *feed);

/* Queues a barrier, which ends a request with success once the guest has caught up. */
void fs_feed_add_barrier(struct fs_feed *feed, struct fs_parked *parked);

/* Has the agent mount over a stub for a thread, and then ends the thread's request with ESTALE. */
void fs_feed_request_mount(struct fs_feed *feed, const struct fs_name *stub, uint32_t pid,
			   struct fs_parked *parked);

/* Ends the barriers that are due, and hands the next change to the agent if it waits for one. */
void fs_feed_deliver(struct fs_feed *feed);

/* Serves FS_FEED_NEXT. It takes the lock itself. */
int fs_feed_next(struct fs_feed *feed, struct fs_request *request);

/* Tells whether the guest has yet to learn that the host removed a name. */
bool fs_feed_will_remove(struct fs_feed *feed, const struct fs_node *dir, const char *name);

/* Tells whether the agent is busy with FS_FEED_WAITERS. */
bool fs_feed_is_inspecting_waiters(const struct fs_feed *feed);

/* Tells whether a change that the guest's caches may depend on has yet to be replayed. */
bool fs_feed_has_pending(const struct fs_feed *feed);
