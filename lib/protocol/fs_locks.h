/*
 * Which locks the guest holds. They are the host kernel's, so the guest's does not list them, and a
 * checkpoint has to ask: with an ioctl on each open file.
 */
#pragma once

#include <linux/ioctl.h>
#include <stdbool.h>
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

/* The locks that were taken through this open file. EOVERFLOW if there are too many to tell. */
#define FS_HELD_LIST _IOR('b', 0xf3, struct fs_held_list)

/* One owner's record locks on a file. Starts as { 0 }. */
struct fs_ranges {
	struct fs_held_lock *items;
	uint32_t count;
	bool overflowed;
};

/* Notes a lock or an unlock that the host has granted. */
void fs_ranges_apply(struct fs_ranges *ranges, struct fs_held_lock change);

/* Tells whether one of the ranges stands in the way of another owner's lock. */
bool fs_ranges_conflict(const struct fs_ranges *ranges, struct fs_held_lock wanted);

/* Appends the ranges to a list. False if they are not all known, or do not fit. */
bool fs_ranges_list(const struct fs_ranges *ranges, enum fs_held_kind kind, uint32_t pid,
		    struct fs_held_list *list);
