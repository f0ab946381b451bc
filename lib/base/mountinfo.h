/* The mount table, as proc(5) describes it, and the file systems that are the kernel's own. */
#pragma once

#include <sys/statvfs.h>

#include "base/buffer.h"
#include "base/err.h"

#ifndef ST_NOSYMFOLLOW
#define ST_NOSYMFOLLOW 0x2000 /* a flag of statfs, which the C library lacks */
#endif

/* One line of the table, with its escapes undone. */
struct bh_mount {
	uint64_t id, parent_id;
	const char *device; /* "major:minor" */
	const char *root;   /* the folder of its file system that it shows */
	const char *point;
	const char *options;
	const char *type;
	const char *fs_options;
};

/* Starts as { 0 }. */
struct bh_mounts {
	struct bh_mount *items;
	size_t count;
	struct bh_buf text; /* holds their strings */
};

/* Replaces *out with the table of the process or thread whose folder in /proc is proc_fd. */
int bh_mounts_read(int proc_fd, struct bh_mounts *out, struct bh_err *err);

/* The same from a mountinfo file that is open already. It calls only lseek and read. */
int bh_mounts_read_fd(int fd, struct bh_mounts *out, struct bh_err *err);
void bh_mounts_free(struct bh_mounts *mounts);

/* Returns the mount in which a resolved path lies, or NULL. */
const struct bh_mount *bh_mounts_find(const struct bh_mounts *mounts, const char *path);

/* Returns the mount with this id, which statx reports as stx_mnt_id, or NULL. */
const struct bh_mount *bh_mounts_find_id(const struct bh_mounts *mounts, uint64_t id);

/*
 * Whether a file system's files are controls of the kernel, so that the host's is never shared: by
 * its name, or by the f_type of statfs. devtmpfs is known by name alone.
 */
bool bh_is_kernel_fs_name(const char *name);
bool bh_is_kernel_fs_magic(uint32_t magic);
