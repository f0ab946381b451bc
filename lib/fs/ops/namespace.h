/* The requests that make, remove and move names. */
#pragma once

#include "fs/ops/state.h"

fs_handler fs_op_mknod, fs_op_mkdir, fs_op_symlink, fs_op_link, fs_op_create, fs_op_tmpfile;
fs_handler fs_op_unlink, fs_op_rmdir, fs_op_rename, fs_op_rename2;
