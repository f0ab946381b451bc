#include "agent/mounts/disk.h"

#include <glob.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "agent/container/group.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/file_io.h"
#include "protocol/disk.pb-c.h"

#define DEVICE "/dev/vda"
#define QUEUE "/sys/block/vda/queue/"

#define FIND_TIMEOUT_MS 60000
#define FIND_INTERVAL_US 2000
#define KILL_TIMEOUT_MS 5000

/*
 * Deleted files give their space back to the host. No thread goes through the unused groups in the
 * background, since those read as zeroes already.
 */
#define OPTIONS "discard,noinit_itable,no_prefetch_block_bitmaps,errors=remount-ro"

/* These come from headers that clash with the C library's, or that older kernels lack. */
#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)
#define FREEZE _IOWR('X', 119, int)

/* Offsets on the disk: see the kernel's Documentation/filesystems/ext4/super.rst. */
#define BLOCK_COUNT_LOW_AT 0x404
#define BLOCK_COUNT_HIGH_AT 0x550

/* The host's kernel orders and throttles the requests. */
static const struct {
	const char *path, *value;
} queue_settings[] = {
	{ QUEUE "scheduler", "none" },
	{ QUEUE "rotational", "0" },
	{ QUEUE "wbt_lat_usec", "0" },
};

/* On the kvm engine the disk is in the last virtio-mmio slot, which was empty at boot. */
static void probe_last_slot(void)
{
	struct bh_err ignored;
	glob_t slots;

	if (glob("/sys/bus/platform/devices/LNRO0005:*", 0, NULL, &slots) != 0)
		return;
	bh_write_setting(AT_FDCWD, "/sys/bus/platform/drivers/virtio-mmio/bind",
			 basename(slots.gl_pathv[slots.gl_pathc - 1]), &ignored);
	globfree(&slots);
}

/* A PCI device announces itself, in its own time. */
static int open_device(struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(FIND_TIMEOUT_MS);
	int fd;

	probe_last_slot();
	while (access(QUEUE "scheduler", F_OK) < 0 ||
	       (fd = open(DEVICE, O_RDONLY | O_CLOEXEC)) < 0) {
		if (bh_left_ms(deadline_ms) == 0)
			return bh_refuse(err, ETIMEDOUT, "the guest found no disk");
		usleep(FIND_INTERVAL_US);
	}
	return fd;
}

static int mount_with(unsigned long flags, const char *options, struct bh_err *err)
{
	if (mount(DEVICE, DISK_MOUNT_POINT, "ext4", flags, options) == 0)
		return 0;
	if (errno == EINVAL || errno == EUCLEAN || errno == EBADMSG)
		return bh_refuse(err, EBADMSG, "the file system on the disk is damaged");
	return bh_fail(err, errno, "mount the disk");
}

static int open_root(struct bh_err *err)
{
	int fd = open(DISK_MOUNT_POINT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? bh_fail(err, errno, "open the disk's file system") : fd;
}

static int count_blocks(int device_fd, uint64_t *out, struct bh_err *err)
{
	uint32_t low, high;

	if (bh_read_at(device_fd, &low, sizeof(low), BLOCK_COUNT_LOW_AT, err) < 0 ||
	    bh_read_at(device_fd, &high, sizeof(high), BLOCK_COUNT_HIGH_AT, err) < 0)
		return bh_wrap(err, "read the disk's superblock");
	*out = (uint64_t)le32toh(high) << 32 | le32toh(low);
	return 0;
}

/* With noinit_itable, the kernel would zero each new group's inodes before it went on. */
static int grow(int device_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open_root(err);
	off_t size = lseek(device_fd, 0, SEEK_END);
	uint64_t blocks = 0, wanted;
	struct statvfs status;

	if (fd < 0 || count_blocks(device_fd, &blocks, err) < 0)
		return bh_err_result(err);
	if (size < 0 || fstatvfs(fd, &status) < 0)
		return bh_fail(err, errno, "measure the disk");
	wanted = size / status.f_bsize;
	if (wanted <= blocks)
		return 0;
	if (mount_with(MS_REMOUNT, "init_itable", err) < 0)
		return bh_err_result(err);
	if (ioctl(fd, EXT4_IOC_RESIZE_FS, &wanted) < 0)
		return bh_fail(err, errno, "grow the disk's file system");
	return mount_with(MS_REMOUNT, OPTIONS, err);
}

static int mount_in_job(const void *unused, void **reply, struct bh_err *err)
{
	bh_auto(bh_closep) int device_fd = open_device(err);

	if (device_fd < 0)
		return device_fd;
	/* A kernel may be built without any of them. */
	for (size_t i = 0; i < bh_countof(queue_settings); i++)
		bh_write_setting(AT_FDCWD, queue_settings[i].path, queue_settings[i].value, err);
	if (bh_make_dirs(DISK_MOUNT_POINT, 0700, err) < 0 || mount_with(0, OPTIONS, err) < 0)
		return bh_err_result(err);
	if (grow(device_fd, err) == 0)
		return 0;
	umount(DISK_MOUNT_POINT);
	return bh_err_result(err);
}

static bool is_mounted(void)
{
	struct statx status;

	return statx(AT_FDCWD, DISK_MOUNT_POINT, 0, 0, &status) == 0 &&
	       status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static int check_mounted(struct bh_err *err)
{
	return is_mounted() ? 0 : bh_refuse(err, ENODEV, "the sandbox's disk is not mounted");
}

int disk_clone_root(struct bh_err *err)
{
	int fd;

	if (check_mounted(err) < 0)
		return bh_err_result(err);
	fd = open_tree(AT_FDCWD, DISK_MOUNT_POINT, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	return fd < 0 ? bh_fail(err, errno, "open the disk's file system") : fd;
}

/* Gives up on a process that cannot die, such as one that waits for the share. */
static void kill_containers(void)
{
	bh_auto(bh_closep) int fd = open(GROUP_PARENT "/cgroup.events", O_RDONLY | O_CLOEXEC);
	int64_t deadline_ms = bh_deadline_ms(KILL_TIMEOUT_MS);
	char events[128] = "";
	struct bh_err ignored;

	bh_write_setting(AT_FDCWD, GROUP_PARENT "/cgroup.kill", "1", &ignored);
	while (pread(fd, events, sizeof(events) - 1, 0) > 0 &&
	       bh_keyed_number(events, "populated") &&
	       bh_wait_fd(fd, POLLPRI, bh_left_ms(deadline_ms)) > 0)
		continue;
}

static int sync_files(struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open_root(err);

	if (fd < 0)
		return fd;
	return syncfs(fd) < 0 ? bh_fail(err, errno, "write out the disk's files") : 0;
}

static int freeze(struct bh_err *err)
{
	bh_auto(bh_closep) int fd = mount_with(0, OPTIONS, err) ?: open_root(err);

	if (fd < 0)
		return fd;
	return ioctl(fd, FREEZE, 0) < 0 ? bh_fail(err, errno, "freeze the disk's file system") : 0;
}

/*
 * Only the last unmount waits for pending discards. If something still holds the file system, which
 * keeps the device claimed, a freeze leaves it clean too.
 */
static int stop_in_job(const void *unused, void **reply, struct bh_err *err)
{
	bh_auto(bh_closep) int device_fd = -1;

	if (!is_mounted())
		return 0;
	kill_containers();
	if (sync_files(err) < 0)
		return bh_err_result(err);
	if (umount2(DISK_MOUNT_POINT, MNT_DETACH) < 0)
		return bh_fail(err, errno, "unmount the disk");
	device_fd = open(DEVICE, O_RDONLY | O_EXCL | O_CLOEXEC);
	if (device_fd < 0)
		return freeze(err);
	return fsync(device_fd) < 0 ? bh_fail(err, errno, "flush the disk") : 0;
}

static int handle_mount(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	return is_mounted() ? 0 : agent_job_answer(call, &(struct agent_job){ mount_in_job }, err);
}

static int handle_measure(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	Disk__Usage usage = DISK__USAGE__INIT;
	struct statvfs status;

	if (check_mounted(err) < 0)
		return bh_err_result(err);
	if (statvfs(DISK_MOUNT_POINT, &status) < 0)
		return bh_fail(err, errno, "measure the disk");
	usage.size_bytes = status.f_blocks * status.f_frsize;
	usage.used_bytes = (status.f_blocks - status.f_bfree) * status.f_frsize;
	usage.available_bytes = status.f_bavail * status.f_frsize;
	return ttrpc_reply(call, &usage);
}

static int handle_stop(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	return agent_job_answer(call, &(struct agent_job){ stop_in_job }, err);
}

static const struct ttrpc_method methods[] = {
	{ "Mount", handle_mount },
	{ "Measure", handle_measure },
	{ "Stop", handle_stop },
	{ 0 },
};

static const struct ttrpc_service rpc = { .descriptor = &disk__disk__descriptor,
					  .methods = methods };

const struct agent_service disk_service = { .rpc = &rpc };
