/* FUSE_STATX, of Linux 6.6, whose header may be newer than the one that we are built with. */
#pragma once

#include <linux/fuse.h>
#include <sys/stat.h>

#define FS_OPCODE_STATX 52

struct fs_statx_out {
	uint64_t attr_valid;
	uint32_t attr_valid_nsec;
	uint32_t flags;
	uint64_t spare[2];
	struct statx stat; /* struct fuse_statx has the same layout */
};
