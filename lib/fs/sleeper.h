/*
 * A thread that blocks on a lock in the host's kernel. Only that gives a request a place in the
 * kernel's queue, and so a fair turn against the host's processes.
 */
#pragma once

#include <linux/fuse.h>
#include <signal.h>

#include "fs/state.h"

/* Interrupts a sleeper. By default it is ignored, so a stray one does no harm. */
#define FS_SLEEPER_SIGNAL SIGURG

struct fs_sleeper;

/*
 * Starts to wait for a lock on fd, which must stay open until the stop. Wakes the keeper once the
 * lock is taken. Returns NULL if the host has no thread to spare.
 */
struct fs_sleeper *fs_sleeper_start(struct fs_server *server, int fd, const struct fuse_lk_in *in);

/* Tells whether the thread has ended, with the lock or with an error. */
bool fs_sleeper_is_done(const struct fs_sleeper *sleeper);

/* Ends the wait and frees the sleeper. It may have taken the lock by then. */
void fs_sleeper_stop(struct fs_sleeper *sleeper);
