/* The requests for a file's data. It moves straight between the host's file and guest memory. */
#pragma once

#include "fs/ops/state.h"

fs_handler fs_op_read, fs_op_write, fs_op_fallocate, fs_op_lseek, fs_op_copy_file_range;
fs_handler fs_op_fsync, fs_op_fsyncdir, fs_op_syncfs;
