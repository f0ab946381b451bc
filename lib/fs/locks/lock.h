/*
 * The guest's file locks. They are taken on the host, so they hold against the host's processes and
 * other sandboxes. An flock is taken on its handle's descriptor, and a record lock on its owner's.
 */
#pragma once

#include "fs/locks/state.h"

void fs_locks_init(struct fs_locks *locks, struct fs_handles *handles, struct fs_watches *watches);

/* These three serve FUSE_SETLK and FUSE_SETLKW, FUSE_GETLK, and FS_HELD_LIST. */
int fs_locks_set(struct fs_locks *locks, struct fs_request *request);
int fs_locks_test(struct fs_locks *locks, struct fs_request *request);
int fs_locks_list(struct fs_locks *locks, struct fs_request *request, uint64_t handle_id);

/* Drops an owner's record locks on a file. */
void fs_locks_drop_owner(struct fs_locks *locks, struct fs_node *node, uint64_t owner);

/* Drops the locks that were taken through a handle, after fs_handle_remove. */
void fs_locks_release(struct fs_locks *locks, struct fs_handle *handle);
