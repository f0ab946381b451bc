#include "agent/boot/boot.h"

#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/random.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "agent/agent.h"
#include "agent/boot/modules.h"
#include "agent/share/change_feed.h"
#include "agent/share/mount.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"

#define KTHREADD_PID 2
#define NO_SUID_DEV_EXEC (MS_NOSUID | MS_NODEV | MS_NOEXEC)

static const struct {
	const char *type, *path;
	unsigned long flags;
	const char *data;
} boot_mounts[] = {
	{ "proc", "/proc", NO_SUID_DEV_EXEC },
	{ "sysfs", "/sys", NO_SUID_DEV_EXEC },
	{ "cgroup2", GUEST_CGROUP_ROOT, NO_SUID_DEV_EXEC, "nsdelegate" },
	{ "devtmpfs", "/dev", MS_NOSUID },
	{ "devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666" },
	{ "tmpfs", "/dev/shm", MS_NOSUID | MS_NODEV },
	{ "mqueue", "/dev/mqueue", NO_SUID_DEV_EXEC },
};

static const struct {
	const char *path, *value;
	bool optional; /* a kernel may be built without it */
} boot_tunables[] = {
	{ "/proc/sys/kernel/modprobe", MODULES_HELPER, true },
	/* Averaging the whole guest's pressure would wake it every two seconds, for ever. */
	{ GUEST_CGROUP_ROOT "/cgroup.pressure", "0", true },
	/* Gathering small pages into huge ones would make each fork copy memory that it shares. */
	{ "/sys/kernel/mm/transparent_hugepage/khugepaged/scan_sleep_millisecs", "2147483647",
	  true },
	/*
	 * Each frame costs an exit. TCP sends large ones to near peers, and here those seem
	 * farther.
	 */
	{ "/proc/sys/net/ipv4/tcp_tso_rtt_log", "12", true },
	/* The kernel sizes most of these by the RAM that it boots with, which may grow later. */
	{ "/proc/sys/kernel/threads-max", "4194304" },
	{ "/proc/sys/vm/overcommit_memory", "1" },
	{ "/proc/sys/fs/file-max", "9223372036854775807" },
	{ "/proc/sys/fs/nr_open", "1073741816" },
	{ "/proc/sys/fs/inotify/max_user_watches", "1048576" },
	{ "/proc/sys/fs/epoll/max_user_watches", "1048576" },
	{ GUEST_CGROUP_ROOT "/cgroup.subtree_control", "+cpu +cpuset +memory +pids" },
};

/* The limits that a process has when its spec sets none. */
static const struct {
	int resource;
	rlim_t value;
} boot_limits[] = {
	{ RLIMIT_NOFILE, 1048576 },
	{ RLIMIT_NPROC, RLIM_INFINITY },
	{ RLIMIT_SIGPENDING, 65536 },
};

bool guest_is_new(void)
{
	struct statfs root;

	/* The first process of a container sees no kernel thread. */
	return getpid() == 1 && getsid(KTHREADD_PID) == 0 && statfs("/", &root) == 0 &&
	       (root.f_type == TMPFS_MAGIC || root.f_type == RAMFS_MAGIC) &&
	       access(MODULES_ORDER, F_OK) == 0 && access("/proc/self", F_OK) < 0;
}

bool guest_is_running(void)
{
	struct stat first, self;

	return stat("/proc/1/exe", &first) == 0 && stat("/proc/self/exe", &self) == 0 &&
	       first.st_dev == self.st_dev && first.st_ino == self.st_ino;
}

static int make_dir(const char *path, struct bh_err *err)
{
	return mkdir(path, 0755) < 0 && errno != EEXIST ? bh_fail(err, errno, "mkdir %s", path) : 0;
}

/*
 * Makes a bind of the initramfs our root, because pivot_root refuses to move the kernel's own root
 * mount.
 */
static int leave_initramfs(struct bh_err *err)
{
	if (make_dir(GUEST_STAGE, err) < 0 || make_dir(AGENT_SHARE, err) < 0)
		return bh_err_result(err);
	if (mount("/", GUEST_STAGE, NULL, MS_BIND, NULL) < 0 || chdir(GUEST_STAGE) < 0 ||
	    mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0)
		return bh_fail(err, errno, "leave the initramfs");
	return 0;
}

static int mount_basics(struct bh_err *err)
{
	for (size_t i = 0; i < bh_countof(boot_mounts); i++) {
		const char *type = boot_mounts[i].type, *path = boot_mounts[i].path;

		if (make_dir(path, err) < 0)
			return bh_err_result(err);
		if (mount(type, path, type, boot_mounts[i].flags, boot_mounts[i].data) < 0)
			return bh_fail(err, errno, "mount %s", path);
	}
	return 0;
}

/* Opens the console as stdio. The kernel does so only if the initramfs has a console node. */
static void open_console(void)
{
	int fd = open("/dev/console", O_RDWR | O_NOCTTY);

	if (fd < 0)
		fd = open("/dev/null", O_RDWR);
	for (int i = STDIN_FILENO; i <= STDERR_FILENO; i++)
		dup2(fd, i);
	if (fd > STDERR_FILENO)
		close(fd);
}

static int tune_kernel(struct bh_err *err)
{
	for (size_t i = 0; i < bh_countof(boot_tunables); i++)
		if (bh_write_setting(AT_FDCWD, boot_tunables[i].path, boot_tunables[i].value, err) <
			    0 &&
		    !(boot_tunables[i].optional && err->code == ENOENT))
			return bh_err_result(err);
	for (size_t i = 0; i < bh_countof(boot_limits); i++) {
		struct rlimit limit = { boot_limits[i].value, boot_limits[i].value };

		if (setrlimit(boot_limits[i].resource, &limit) < 0)
			return bh_fail(err, errno, "set the default rlimits");
	}
	return 0;
}

static int raise_loopback(struct bh_err *err)
{
	bh_auto(bh_closep) int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP };

	if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request) < 0)
		return bh_fail(err, errno, "bring up lo");
	return 0;
}

int guest_boot(struct bh_err *err)
{
	/* Our children hold our descriptors for a moment, in sight of a container's processes. */
	prctl(PR_SET_DUMPABLE, 0);
	if (leave_initramfs(err) < 0 || mount_basics(err) < 0)
		return bh_err_result(err);
	open_console();
	if (tune_kernel(err) < 0 || modules_boot(err) < 0 || raise_loopback(err) < 0)
		return bh_err_result(err);
	return files_boot(err);
}

/* The kernel draws its boot id when that is first read, which nothing does before this. */
int guest_reseed(const ProtobufCBinaryData *entropy, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
	bh_auto(bh_freep) struct rand_pool_info *pool = bh_alloc(1, sizeof(*pool) + entropy->len);

	pool->entropy_count = (int)entropy->len * CHAR_BIT;
	pool->buf_size = (int)entropy->len;
	memcpy(pool->buf, entropy->data, entropy->len);
	if (fd < 0 || ioctl(fd, RNDADDENTROPY, pool) < 0 || ioctl(fd, RNDRESEEDCRNG) < 0)
		return bh_fail(err, errno, "reseed the random number generator");
	return 0;
}

static void raise_limit(const Agent__Limit *limit)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/sys/%s", limit->path);
	bh_auto(bh_freep) char *value = bh_format("%" PRIu64, limit->value);
	bh_auto(bh_buf_free) struct bh_buf old = { 0 };
	struct bh_err err;

	/* A kernel may be built without it, or have a higher default. */
	if (bh_read_file(AT_FDCWD, path, BH_KIB, &old, &err) == 0 &&
	    strtoull(bh_buf_text(&old), NULL, 10) < limit->value &&
	    bh_write_setting(AT_FDCWD, path, value, &err) < 0)
		bh_warn("%s", err.text);
}

int guest_setup(const Agent__SetupRequest *request, struct bh_err *err)
{
	if (request->debug)
		bh_log_config.level = BH_LOG_DEBUG;
	for (size_t i = 0; i < request->n_limits; i++)
		raise_limit(request->limits[i]);
	if (guest_reseed(&request->entropy, err) < 0 || share_mount(err) < 0)
		return bh_err_result(err);
	return request->savable ? 0 : files_start(err);
}

_Noreturn void guest_abort(const struct bh_err *err)
{
	bh_error("agent: %s", err->text);
	reboot(RB_AUTOBOOT);
	_exit(EXIT_FAILURE);
}
