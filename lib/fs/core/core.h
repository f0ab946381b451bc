/*
 * What every part of the file server uses: its configuration, the server's lock, and the means to
 * wake the background thread.
 *
 * The server's lock guards each part's state, unless the part says otherwise. It is never held
 * during a call into a shared file system, so a request that blocks there stalls no other. A
 * function marked "Locked" expects its caller to hold the lock. The others take it themselves.
 */
#pragma once

#include "base/thread.h"
#include "fs/core/config.h"
#include "fs/core/fd.h"

struct fs_core {
	/* These are constant. */
	struct fs_config config;
	uint64_t serial; /* tells the servers of one process apart */
	struct fs_fd *root_fd;
	int wake_fd;

	pthread_mutex_t lock;
	struct fs_fd *closing; /* descriptors that fs_unlock will release */
	unsigned parked;       /* counts the requests that will be answered later */
	/* The server is being reset, by a thread whose jail allows it little more than close. */
	atomic_bool stopping;
};

/* Takes the descriptors in config. Returns 0 or -errno, and needs fs_core_destroy either way. */
int fs_core_init(struct fs_core *core, const struct fs_config *config);
void fs_core_destroy(struct fs_core *core);

static inline struct fs_core *fs_lock(struct fs_core *core)
{
	pthread_mutex_lock(&core->lock);
	return core;
}

/* Releases the lock, and then closes the descriptors that were dropped while it was held. */
void fs_unlock(struct fs_core *core);
BH_DEFINE_AUTO(struct fs_core *, fs_unlock)

/* Holds the server's lock until the end of the scope. */
#define fs_guard(core) \
	bh_auto(fs_unlockp) __attribute__((unused)) struct fs_core *locked_ = fs_lock(core)

/* Makes the background thread look for work. The caller may hold any lock. */
void fs_wake_background(struct fs_core *core);
