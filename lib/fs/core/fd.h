/* Reference-counted descriptors, and the system calls on descriptors that every part makes. */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "base/macro.h"

/* A descriptor that stays open until the last request that uses it has ended. */
struct fs_fd {
	int fd;
	atomic_uint refs;
	bool of_handle; /* it is not O_PATH, so calls need not go through fs_fd_path */

	/* These belong to nodes/fd_cache.c. */
	struct fs_node *node;
	int64_t used_ms; /* is BH_FOREVER if it must not age out */
	struct fs_fd *prev, *next;
};

/* Takes fd, and returns it with one reference. */
struct fs_fd *fs_fd_new(int fd);

static inline struct fs_fd *fs_fd_get(struct fs_fd *fd)
{
	fd->refs++;
	return fd;
}

/* Drops a reference, and accepts NULL. A close can block, so the server's lock must be free. */
void fs_fd_put(struct fs_fd *fd);
BH_DEFINE_AUTO(struct fs_fd *, fs_fd_put)

/*
 * A path to a descriptor's own file, even a symlink, for calls that take no O_PATH descriptor. It
 * is relative to the working directory of a thread that serves requests.
 */
struct fs_fd_path {
	char text[12];
};
struct fs_fd_path fs_fd_path(int fd);

/* Opens a descriptor's regular file or directory again. Returns a descriptor or -errno. */
int fs_reopen(int fd, int flags);

/* Describes a name in a directory, or dir_fd itself if the name is "". It follows no symlink. */
int fs_stat(int dir_fd, const char *name, struct statx *out);

static inline uint32_t fs_device_of(const struct statx *stat)
{
	return stat->stx_dev_major << 20 | stat->stx_dev_minor;
}

static inline bool fs_is_mount_root(const struct statx *stat)
{
	return stat->stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

/* Turns a system call's result into 0 or more, or -errno, in a way that analysers can follow. */
static inline int fs_result(long result)
{
	int failure = -errno;

	return result >= 0 ? (int)result : failure < 0 ? failure : -EIO;
}
