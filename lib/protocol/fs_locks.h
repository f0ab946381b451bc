/*
 * The ioctl that lists the file locks that a guest holds in the share. The file server takes them
 * on the host, so the guest's kernel cannot list them, and a checkpoint asks about each open file.
 */
#pragma once

#include <linux/ioctl.h>
#include <stdint.h>

#define FS_HELD_MAX 128

enum fs_held_kind {
	FS_HELD_FLOCK,
	FS_HELD_POSIX,
	FS_HELD_OFD, /* its owner was the last to test for a lock through this open file */
};

struct fs_held_lock {
	uint64_t start, end; /* inclusive; INT64_MAX is the end of the file */
	uint16_t kind;
	uint16_t type; /* F_RDLCK or F_WRLCK */
	uint32_t pid;
};

struct fs_held_list {
	uint64_t count;
	struct fs_held_lock locks[FS_HELD_MAX];
};

/* Lists the locks that were taken through an open file. Fails with EOVERFLOW if too many were. */
#define FS_HELD_LIST _IOR('b', 0xf3, struct fs_held_list)
