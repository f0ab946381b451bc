/*
 * A thread that blocks on a file lock in the host's kernel. Only blocking gives a request a place
 * in the kernel's queue, and so a fair chance against the host's processes.
 */
#pragma once

#include <linux/fuse.h>
#include <signal.h>

#include "fs/core/core.h"

/* This signal interrupts a lock thread. By default it is ignored, so a stray one does no harm. */
#define FS_LOCK_THREAD_SIGNAL SIGURG

struct fs_lock_thread;

/*
 * Starts to wait for a lock on fd, which must stay open until the stop. The thread wakes the
 * background thread once it has the lock. Returns NULL if the host has no thread to spare.
 */
struct fs_lock_thread *fs_lock_thread_start(struct fs_core *core, int fd,
					    const struct fuse_lk_in *in);

/* Tells whether the thread has ended, with the lock or with an error. */
bool fs_lock_thread_is_done(const struct fs_lock_thread *thread);

/* Ends the wait and frees the thread, which may have taken the lock by then. */
void fs_lock_thread_stop(struct fs_lock_thread *thread);
