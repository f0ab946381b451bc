/* What the files of locks/ share. lock.h has the functions that other parts call. */
#pragma once

#include "fs/nodes/handle.h"
#include "fs/watch/watch.h"

/* The server's lock guards the waiters, and the owners in each handle. */
struct fs_locks {
	struct fs_core *core;
	struct fs_nodes *nodes;
	struct fs_handles *handles;
	struct fs_feed *feed;
	struct fs_watches *watches;
	struct fs_notices *notices;

	struct fs_waiter *waiters;
	unsigned thread_count; /* counts lock threads, and only the background thread uses it */

	/* Keeps leases from beginning or ending. It is taken before owners_lock. */
	pthread_mutex_t leases_lock;
	/*
	 * A thread holds this to read while it takes a lock on the host, and to write while it
	 * replaces an owner's descriptor. It is taken before the server's lock.
	 */
	pthread_rwlock_t owners_lock;
};
