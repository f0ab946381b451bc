/*
 * Requests that wait for a lock. Each is parked, and the keeper tries its lock again whenever one
 * may have come free. Only the keeper ends a wait; other threads add to the list and set flags.
 */
#pragma once

#include "fs/request/request.h"

/* Parks a request whose lock fd could not take. Returns FS_LATER, or -ENOLCK if too many wait. */
int fs_waiter_add(struct fs_request *request, struct fs_fd *fd);

/* Has the keeper try again, after the guest has given up a lock. */
void fs_waiters_wake(struct fs_server *server);

/* For the keeper: tries the locks that requests wait for. Returns how many still wait. */
unsigned fs_waiters_retry(struct fs_server *server);

/* For the keeper, as it ends: stops the threads that wait on the host. */
void fs_waiters_stop_threads(struct fs_server *server);

/* Abandons every wait, once the keeper has ended. */
void fs_waiters_clear(struct fs_server *server);

/* The rest are Locked. */

/* Lists the guest's threads that wait, and returns how many. */
size_t fs_waiters_list(struct fs_server *server, uint32_t *pids, size_t capacity);

/* Tells whether some of them may be deadlocked, depending on the calls that they made. */
bool fs_waiters_form_cycle(struct fs_server *server);

/* Tells whether a request waits for a record lock that starts at an offset of a file. */
bool fs_waiters_want(struct fs_server *server, const struct fs_node *node, uint64_t start);

/* Ends a thread's wait with EINTR. */
void fs_waiter_interrupt(struct fs_server *server, uint32_t pid);

/* Notes that a thread waits in F_SETLKW, and ends a deadlock that this proves with EDEADLK. */
void fs_waiter_confirm_posix(struct fs_server *server, uint32_t pid);
