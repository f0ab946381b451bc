/* libext2fs on a descriptor, by pread and pwrite alone. Its own I/O opens paths and probes devices.
 */
#pragma once

#include "ext4.h"

/* ext2fs_initialize on fd, which stays the caller's. */
errcode_t ext4_io_initialize(int fd, struct ext2_super_block *wanted, ext2_filsys *out);
