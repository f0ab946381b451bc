/* The table of FUSE opcodes, and the checks that every request passes before its handler runs. */
#pragma once

#include "fs/ops/state.h"

/* Does the work of fs_server_handle. */
size_t fs_dispatch(struct fs_server *server, const struct fs_buffers *buffers);
