/* The byte ranges of a file that one owner has locked. The server's lock guards them. */
#pragma once

#include <stdbool.h>

#include "protocol/fs_locks.h"

/* A set starts as { 0 }. */
struct fs_ranges {
	struct fs_held_lock *items;
	uint32_t count;
	bool overflowed; /* the owner holds more than FS_HELD_MAX, so some are not listed */
};

/* Records a lock or an unlock that the host has granted. */
void fs_ranges_apply(struct fs_ranges *ranges, struct fs_held_lock change);

/* Tells whether one of the ranges conflicts with a lock that another owner wants. */
bool fs_ranges_conflict(const struct fs_ranges *ranges, struct fs_held_lock wanted);

/* Appends the ranges to a list. Returns false if they are not all known, or do not fit. */
bool fs_ranges_list(const struct fs_ranges *ranges, enum fs_held_kind kind, uint32_t pid,
		    struct fs_held_list *list);
