/* Reading and writing a file that may be leased, so that only the guest sees LMDB's true magic. */
#pragma once

#include "fs/ops/state.h"

/* These two serve FUSE_READ and FUSE_WRITE, and pass any other file straight to io.c. */
fs_handler fs_op_read_leased, fs_op_write_leased;
