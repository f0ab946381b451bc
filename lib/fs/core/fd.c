#include "fs/core/fd.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"

struct fs_fd *fs_fd_new(int fd)
{
	struct fs_fd *counted = bh_new(struct fs_fd);

	counted->fd = fd;
	counted->refs = 1;
	return counted;
}

void fs_fd_put(struct fs_fd *fd)
{
	if (fd && --fd->refs == 0) {
		close(fd->fd);
		free(fd);
	}
}

struct fs_fd_path fs_fd_path(int fd)
{
	struct fs_fd_path path;

	snprintf(path.text, sizeof(path.text), "%d", fd);
	return path;
}

/* A guest's overlay opens every file with O_NOATIME, which the host allows only to its owner. */
int fs_reopen(int fd, int flags)
{
	int opened = openat(AT_FDCWD, fs_fd_path(fd).text, flags | O_CLOEXEC);

	if (opened < 0 && errno == EPERM && (flags & O_NOATIME))
		opened = openat(AT_FDCWD, fs_fd_path(fd).text, (flags & ~O_NOATIME) | O_CLOEXEC);
	return fs_result(opened);
}

int fs_stat(int dir_fd, const char *name, struct statx *out)
{
	return fs_result(statx(dir_fd, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT,
			       STATX_BASIC_STATS | STATX_BTIME | STATX_MNT_ID, out));
}
