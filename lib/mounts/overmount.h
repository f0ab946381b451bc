/*
 * Overmounts, which hide parts of a tree from the guest or make them read-only. Call these on a
 * thread whose mount namespace is a copy of the share's. The tree's contents are hostile.
 */
#pragma once

#include <sys/stat.h>

#include "base/err.h"
#include "base/mountinfo.h"
#include "vm/vm.h"

int overmount_set_read_only(int mount_fd, struct bh_err *err);

/* Mounts an empty tmpfs on a folder, and returns its descriptor. It is still writable. */
int overmount_tmpfs(int target_fd, mode_t mode, struct bh_err *err);

/* Mounts an empty, read-only folder on a folder, or such a file on a file. */
int overmount_empty(struct vm *vm, int target_fd, struct bh_err *err);

/* Mounts the target on itself, read-only. */
int overmount_read_only(int target_fd, struct bh_err *err);

/* Opens a mount as O_PATH. Returns -1 if another hides it, or it is out of reach. */
int overmount_open_visible(int root_fd, const char *path, uint64_t mount_id);

/*
 * Removes the host's /proc, /sys, /dev and their like, which a recursive bind of "/" brings along.
 * root_fd is mounted at root_path, and thread_fd is the caller's folder in /proc. *mounts gets the
 * mount table that remains.
 */
int overmount_hide_kernel_fs(struct vm *vm, int thread_fd, int root_fd, const char *root_path,
			     struct bh_mounts *mounts, struct bh_err *err);
