#include "fs/nodes/device.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

/*
 * Its value is "c" or "b", and then " MAJOR:MINOR". The host's files keep it, so it never changes.
 */
#define ATTRIBUTE "user.bulkhead.device"
#define VALUE_SIZE 24

int fs_device_make(int dir_fd, const char *name, mode_t mode, uint32_t number)
{
	bh_auto(bh_closep) int fd =
		openat(dir_fd, name, O_CREAT | O_EXCL | O_RDONLY | O_CLOEXEC, mode & ALLPERMS);
	char value[VALUE_SIZE];
	int result;

	if (fd < 0)
		return fs_result(fd);
	snprintf(value, sizeof(value), "%c %u:%u", S_ISCHR(mode) ? 'c' : 'b', major(number),
		 minor(number));
	result = fs_result(setxattr(fs_fd_path(fd).text, ATTRIBUTE, value, strlen(value), 0));
	if (result < 0)
		unlinkat(dir_fd, name, 0);
	return result == -EOPNOTSUPP ? -EPERM : result;
}

static ssize_t read_value(int dir_fd, const char *name, char out[static VALUE_SIZE])
{
	char path[sizeof(struct fs_fd_path) + NAME_MAX + 1];

	if (!*name)
		return getxattr(fs_fd_path(dir_fd).text, ATTRIBUTE, out, VALUE_SIZE - 1);
	snprintf(path, sizeof(path), "%s/%s", fs_fd_path(dir_fd).text, name);
	return lgetxattr(path, ATTRIBUTE, out, VALUE_SIZE - 1);
}

int fs_stat_for_guest(int dir_fd, const char *name, struct statx *out)
{
	int result = fs_stat(dir_fd, name, out);
	char value[VALUE_SIZE] = "", *rest;

	if (result != 0 || !S_ISREG(out->stx_mode) || out->stx_size != 0 ||
	    read_value(dir_fd, name, value) <= 0 || (value[0] != 'c' && value[0] != 'b'))
		return result;
	out->stx_mode = (value[0] == 'c' ? S_IFCHR : S_IFBLK) | (out->stx_mode & ALLPERMS);
	out->stx_rdev_major = (uint32_t)strtoul(value + 1, &rest, 10);
	out->stx_rdev_minor = (uint32_t)strtoul(rest + (*rest == ':'), NULL, 10);
	out->stx_blocks = 0;
	return 0;
}
