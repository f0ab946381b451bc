/*
 * The mount of the share. A file server's state cannot be saved, so a guest unmounts the share
 * before a snapshot, and whoever next needs it mounts it again.
 */
#pragma once

#include "base/err.h"

/* Mounts the share unless it is mounted. It blocks until the device is there. */
int share_mount(struct bh_err *err);

/*
 * Mounts the share for a process other than the agent, and returns a descriptor that keeps it
 * mounted while it is open. It waits while the guest is held.
 */
int share_borrow(struct bh_err *err);

/* Returns a descriptor for share_unmount. */
int share_open_lock(struct bh_err *err);

/*
 * Waits for borrowers, and unmounts the share. New ones wait until the lock is closed. It fails
 * with EBUSY if a container has a part of the share mounted.
 */
int share_unmount(int lock_fd, struct bh_err *err);
void share_close_lock(int *lock_fd);
