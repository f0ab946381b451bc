#include "agent/share/mount.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "agent/agent.h"
#include "base/alloc.h"
#include "base/clock.h"

#define SHARE_TAG "share"
#define DEVICE_WAIT_MS 60000
#define LAST_USE_WAIT_MS 2000
#define RETRY_US 2000

/* Says whether the share is mounted, without asking its server. */
static bool is_mounted(struct statx *stat)
{
	return statx(AT_FDCWD, AGENT_SHARE, AT_STATX_DONT_SYNC, 0, stat) == 0 &&
	       stat->stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

/* A device that was plugged into a restored guest may not have been probed yet. */
int share_mount(struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(DEVICE_WAIT_MS);
	struct statx stat;

	while (!is_mounted(&stat) && mount(SHARE_TAG, AGENT_SHARE, "virtiofs", 0, NULL) < 0) {
		if ((errno != EINVAL && errno != ENOENT && errno != EBUSY) ||
		    bh_left_ms(deadline_ms) == 0)
			return bh_fail(err, errno, "mount the share");
		usleep(RETRY_US);
	}
	return 0;
}

int share_open_lock(struct bh_err *err)
{
	int fd = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? bh_fail(err, errno, "open the share's lock") : fd;
}

/* A new child of the agent may still have a copy of the descriptor. */
void share_close_lock(int *lock_fd)
{
	flock(*lock_fd, LOCK_UN);
	bh_closep(lock_fd);
}

int share_borrow(struct bh_err *err)
{
	bh_auto(bh_closep) int fd = share_open_lock(err);

	if (fd < 0)
		return fd;
	if (flock(fd, LOCK_SH) < 0)
		return bh_fail(err, errno, "lock the share");
	return share_mount(err) ?: bh_take_fd(&fd);
}

/* The kernel lists a file system's backing device until the last of its mounts has gone. */
static bool await_last_use(const struct statx *stat)
{
	bh_auto(bh_freep) char *path =
		bh_format("/sys/class/bdi/%u:%u", stat->stx_dev_major, stat->stx_dev_minor);
	int64_t deadline_ms = bh_deadline_ms(LAST_USE_WAIT_MS);

	while (access(path, F_OK) == 0) {
		if (bh_left_ms(deadline_ms) == 0)
			return false;
		usleep(RETRY_US);
	}
	return true;
}

int share_unmount(int lock_fd, struct bh_err *err)
{
	struct statx stat;

	if (flock(lock_fd, LOCK_EX) < 0)
		return bh_fail(err, errno, "lock the share");
	if (!is_mounted(&stat))
		return 0;
	if (umount2(AGENT_SHARE, MNT_DETACH) < 0)
		return bh_fail(err, errno, "unmount the share");
	if (await_last_use(&stat))
		return 0;
	return share_mount(err)
		       ?: bh_refuse(
				  err, EBUSY,
				  "a container has files of the host mounted, and those cannot be saved");
}
