/*
 * File locks are the host's, so they hold against the host's processes and other sandboxes. An
 * flock sits on its handle's descriptor, and a record lock on its owner's.
 */
#pragma once

#include "fs/nodes/handle.h"

/* Drops an owner's record locks on a file. */
void fs_locks_drop_owner(struct fs_server *server, struct fs_node *node, uint64_t owner);

/* Drops the locks that were taken through a handle, which is no longer its node's. */
void fs_locks_release(struct fs_server *server, struct fs_handle *handle);

/* Answers FS_HELD_LIST. */
int fs_locks_list(struct fs_request *request, uint64_t handle_id);
