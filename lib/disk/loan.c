#include "disk/loan.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"

#define DYING_MS 3000 /* a VM outlives a supervisor that was killed, for a moment */
#define RETRY_MS 10

static int make_read_only(int mount_fd)
{
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };

	return mount_setattr(mount_fd, "", AT_EMPTY_PATH, &read_only, sizeof(read_only));
}

static int mount_folder(const char *folder, bool writable, struct bh_err *err)
{
	bh_auto(bh_closep) int fd =
		open_tree(AT_FDCWD, folder, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	if (fd < 0 || (!writable && make_read_only(fd) < 0))
		return bh_fail(err, errno, "make a mount of %s", folder);
	return bh_take_fd(&fd);
}

/* Every writer holds a shared lock, since one VM may have the same top twice while it switches. */
static int lock_top(int fd, bool first, struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(DYING_MS);

	while (first && flock(fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK)
			return bh_fail(err, errno, "lock the disk");
		if (bh_left_ms(deadline_ms) == 0)
			return bh_refuse(err, EBUSY, "another VM is using the disk");
		poll(NULL, 0, RETRY_MS);
	}
	return flock(fd, LOCK_SH | LOCK_NB) < 0 ? bh_fail(err, errno, "lock the disk") : 0;
}

static int open_top(int mount_fd, const char *name, bool first, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = openat(mount_fd, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
	struct stat file;

	if (fd < 0 || fstat(fd, &file) < 0)
		return bh_fail(err, errno, "open the disk's layer %s", name);
	if (file.st_nlink > 1)
		return bh_refuse(
			err, EROFS,
			"the disk's top layer %s has another hard link, so it cannot be written",
			name);
	if (lock_top(fd, first, err) < 0)
		return bh_err_result(err);
	return bh_take_fd(&fd);
}

int disk_lend(struct disk_loans *loans, const char *folder, char **names, size_t count,
	      struct bh_fds *out, struct bh_err *err)
{
	bh_auto(bh_closep) int frozen_mount_fd = -1, top_mount_fd = -1;
	bh_auto(bh_fds_close) struct bh_fds files = { 0 };
	int top_fd;

	if (count < 2 || count > DISK_LAYERS_MAX)
		return bh_refuse(err, EINVAL, "a VM's disk has from 2 to %d layers, not %zu",
				 DISK_LAYERS_MAX, count);
	frozen_mount_fd = mount_folder(folder, false, err);
	if (frozen_mount_fd < 0 ||
	    disk_stack_open_files(&(struct disk_stack){ frozen_mount_fd, names, count - 1 }, &files,
				  err) < 0)
		return bh_err_result(err);
	/* This keeps a trim away from a layer that the VM still reads after its folder has let it
	 * go. */
	for (size_t i = 0; i < files.count; i++)
		flock(files.fd[i], LOCK_SH | LOCK_NB);
	top_mount_fd = mount_folder(folder, true, err);
	if (top_mount_fd < 0)
		return top_mount_fd;
	top_fd = open_top(top_mount_fd, names[count - 1], loans->count == 0, err);
	if (top_fd < 0)
		return top_fd;
	files.fd[files.count++] = top_fd;
	loans->mount_fds = bh_realloc(loans->mount_fds, loans->count + 1, sizeof(int));
	loans->mount_fds[loans->count++] = bh_take_fd(&top_mount_fd);
	*out = files;
	files.count = 0;
	return 0;
}

int disk_freeze_earlier_loans(struct disk_loans *loans, struct bh_err *err)
{
	while (loans->count > 1) {
		int *earlier_fd = &loans->mount_fds[loans->count - 2];

		if (make_read_only(*earlier_fd) < 0)
			return bh_fail(err, errno, "freeze the layer that the VM was writing to");
		close(*earlier_fd);
		*earlier_fd = loans->mount_fds[--loans->count];
	}
	return 0;
}

void disk_loans_close(struct disk_loans *loans)
{
	while (loans->count > 0)
		close(loans->mount_fds[--loans->count]);
	free(bh_take(&loans->mount_fds));
}
