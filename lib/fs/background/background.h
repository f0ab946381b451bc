/*
 * The background thread does the work that no request asks for. It reads the host's events, retries
 * the locks that requests wait for, and cleans up. It sleeps while the guest is idle.
 */
#pragma once

#include "fs/locks/state.h"
#include "fs/nodes/located.h"

/* It needs no lock: only FUSE_INIT and a reset write to it, apart from idle. */
struct fs_background {
	struct fs_core *core;
	struct fs_nodes *nodes;
	struct fs_located *located;
	struct fs_handles *handles;
	struct fs_feed *feed;
	struct fs_watches *watches;
	struct fs_locks *locks;

	pthread_t thread;
	bool started;
	atomic_bool idle; /* it has no cleanup scheduled, so the next request must wake it */
};

void fs_background_init(struct fs_background *background, struct fs_locks *locks,
			struct fs_located *located);

/* Starts the thread, which inherits the caller's capabilities. Returns 0 or -errno. */
int fs_background_start(struct fs_background *background);
void fs_background_stop(struct fs_background *background);

/* Schedules a cleanup after a request, unless one is scheduled. */
static inline void fs_background_note_request(struct fs_background *background)
{
	if (background->idle && atomic_exchange(&background->idle, false))
		fs_wake_background(background->core);
}
