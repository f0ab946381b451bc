/*
 * Mounts that hide parts of a tree from the guest, or keep them from changing. For a thread whose
 * mount namespace is a copy of the share's. The tree is hostile.
 */
#pragma once

#include <sys/stat.h>

#include "base/err.h"
#include "base/mountinfo.h"
#include "vm/vm.h"

int cover_make_read_only(int mount_fd, struct bh_err *err);

/* Mounts an empty tmpfs on a folder, and returns its descriptor. It is still writable. */
int cover_folder(int target_fd, mode_t mode, struct bh_err *err);

/* Mounts an empty, read-only folder or file on whichever the target is. */
int cover_for_good(struct vm *vm, int target_fd, struct bh_err *err);

/* Mounts the target on itself, read-only. */
int cover_with_itself(int target_fd, struct bh_err *err);

/* Opens a mount as O_PATH. Returns -1 if another hides it, or it is out of reach. */
int cover_open_mount(int root_fd, const char *path, uint64_t mount_id);

/*
 * A recursive bind of, say, "/" brings the host's /proc, /sys and /dev along: this takes them out.
 * root_fd is mounted at root_path, and thread_fd is the caller's folder in /proc. *mounts gets
 * the mount table that remains.
 */
int cover_kernel_interfaces(struct vm *vm, int thread_fd, int root_fd, const char *root_path,
			    struct bh_mounts *mounts, struct bh_err *err);
