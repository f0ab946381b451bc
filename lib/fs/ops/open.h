/* The requests that open and close regular files. */
#pragma once

#include "fs/ops/state.h"

fs_handler fs_op_open, fs_op_flush, fs_op_release;

/* Returns those of the guest's open flags that the host should see. */
int fs_open_flags(uint32_t flags);

/* Takes fd, and adds its handle to the reply. stat is NULL for a file that was just made. */
int fs_reply_opened(struct fs_server *server, struct fs_request *request, struct fs_node *node,
		    int fd, uint32_t flags, const struct statx *stat);

/* Closes every handle, with its locks and mappings. */
void fs_release_all(struct fs_server *server);
