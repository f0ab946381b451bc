/* The requests for a file's attributes, and the timeouts that the guest gets with them. */
#pragma once

#include "fs/ops/state.h"

fs_handler fs_op_getattr, fs_op_setattr, fs_op_readlink, fs_op_statfs;

/* Locked. Turns a file's attributes into the guest's, and says how long it may cache them. */
void fs_attr_fill(struct fs_server *server, struct fs_node *node, const struct statx *stat,
		  struct fuse_attr_out *out);

/* Answers with attributes, in the form that the request has asked for. birth may be NULL. */
int fs_attr_reply(struct fs_request *request, const struct fuse_attr_out *out,
		  const struct statx_timestamp *birth);
