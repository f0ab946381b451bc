/* The table of FUSE opcodes, and the checks that every request passes before its handler runs. */
#pragma once

#include "fs/ops/state.h"

/* These do the work of fs_server_handle and fs_server_is_quick. */
size_t fs_dispatch(struct fs_server *server, const struct fs_buffers *buffers);
bool fs_is_quick(struct fs_server *server, const struct fs_buffers *buffers);
