/*
 * Requests that wait for a file lock. Each is parked, and the background thread tries its lock
 * again whenever one may have come free. Only that thread ends a wait. Other threads add to the
 * list and set flags.
 */
#pragma once

#include "fs/locks/state.h"

/* Parks a request whose lock fd could not take. Returns FS_LATER, or -ENOLCK if too many wait. */
int fs_waiter_add(struct fs_locks *locks, struct fs_request *request, struct fs_fd *fd);

/* Has the background thread try again, after the guest has given up a lock. */
void fs_waiters_wake(struct fs_locks *locks);

/* Tries each waiter's lock, and returns how many still wait. It is for the background thread. */
unsigned fs_waiters_retry(struct fs_locks *locks);

/* Stops the lock threads. The background thread calls it as it ends. */
void fs_waiters_stop_threads(struct fs_locks *locks);

/* Abandons every wait, once the background thread has ended. */
void fs_waiters_clear(struct fs_locks *locks);

/* The rest are Locked. */

/* Fills in FS_FEED_WAITERS with the guest's threads that wait, and returns the message's end. */
char *fs_waiters_encode(struct fs_locks *locks, struct fs_feed_change *out);

/* Tells whether a request waits for a record lock that starts at an offset of a file. */
bool fs_waiters_want(struct fs_locks *locks, const struct fs_node *node, uint64_t start);

/* Ends a thread's wait with EINTR. */
void fs_waiter_interrupt(struct fs_locks *locks, uint32_t pid);

/* Records that a thread waits in F_SETLKW, and ends a deadlock that this proves with EDEADLK. */
void fs_waiter_confirm_posix(struct fs_locks *locks, uint32_t pid);
