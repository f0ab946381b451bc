/*
 * File locks are the host's, so they hold against the host's processes and other sandboxes. An
 * flock sits on its handle's descriptor. Each owner of record locks gets a descriptor of its own.
 */
#pragma once

#include "fs/handle.h"

/* Drops an owner's record locks on a file. */
void fs_locks_drop_owner(struct fs_server *server, struct fs_node *node, uint64_t owner);

/* Drops the record locks that were taken through a handle, which is no longer its node's. */
void fs_locks_release(struct fs_server *server, struct fs_handle *handle);

/* Answers FS_HELD_LIST. */
int fs_locks_list(struct fs_request *request, uint64_t handle_id);

/* Tries the locks that requests wait for. False if none waits. For one thread only. */
bool fs_locks_retry(struct fs_server *server);

/* Locked. Lists the guest's threads that wait, and returns how many. */
size_t fs_locks_list_waiters(struct fs_server *server, uint32_t *pids, size_t capacity);

/* Locked. Ends a thread's wait with EINTR. */
void fs_locks_interrupt(struct fs_server *server, uint32_t pid);

/* Abandons every wait. */
void fs_locks_clear(struct fs_server *server);
