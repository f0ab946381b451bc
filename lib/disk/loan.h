/*
 * Lends a disk's files to a VM's process, which may be compromised. That process can open any of
 * its descriptors again through /proc, so a read-only descriptor would not protect a layer that
 * other disks share. The files are therefore opened through mounts of their own: a read-only one
 * for frozen layers, and for the top one that is made read-only when the next top takes over.
 */
#pragma once

#include "disk/stack.h"

/* All that one VM was lent. Starts as { 0 }. */
struct disk_loans {
	int *mount_fds; /* the writable mounts, the newest last */
	size_t count;
};

/* Opens a stack for disk_open. The first loan fails with EBUSY if another VM writes to its top. */
int disk_lend(struct disk_loans *loans, const char *folder, char **names, size_t count,
	      struct bh_fds *out, struct bh_err *err);

/* Makes all loans but the newest read-only for good. It fails if one is still open for writing. */
int disk_freeze_earlier_loans(struct disk_loans *loans, struct bh_err *err);

void disk_loans_close(struct disk_loans *loans);
