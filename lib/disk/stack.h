/*
 * Work on a disk's files, outside the VM. A compromised VM may have written any of the layers. The
 * caller keeps the list of files, and syncs a new file before it puts that on the list.
 */
#pragma once

#include "disk/disk.h"

/* The base comes first. A VM may be writing to the last. */
struct disk_stack {
	int dir_fd;
	char **names;
	size_t count;
};

/* Neighbouring layers, by their place in names. */
struct disk_run {
	size_t first;
	size_t count;
};

/* Opens the files read-only. */
int disk_stack_open_files(const struct disk_stack *stack, struct bh_fds *out, struct bh_err *err);

/*
 * Makes the empty file fd a layer to go over the stack. The disk may grow but not shrink. The new
 * layer hides nothing, so it can go on the list while a VM still writes to the one beneath.
 */
int disk_stack_new_top(const struct disk_stack *stack, int fd, uint64_t size_bytes,
		       struct bh_err *err);

/* Chooses cheap layers to merge, never the base or the last. None, unless the stack is deep. */
int disk_stack_plan_merge(const struct disk_stack *stack, struct disk_run *out, struct bh_err *err);

/* Makes the empty file fd a layer that can take the place of a run. */
int disk_stack_merge(const struct disk_stack *stack, struct disk_run run, int fd,
		     struct bh_err *err);

/* Reads every header and map. -EBADMSG if one is damaged, or a file is truncated. */
int disk_stack_check(const struct disk_stack *stack, struct bh_err *err);

/*
 * Frees the blocks that higher layers hide, in each file that has no other hard link. Such a file
 * is of no use without those layers afterwards. No VM may be running on the disk.
 */
int disk_stack_trim(const struct disk_stack *stack, struct bh_err *err);
