/*
 * The kernel raises IN_Q_OVERFLOW only when a queue is full. So the agent borrows the watcher's
 * descriptor, fills its queue with events of a file of its own, and reads those away again. The
 * watcher's container is frozen meanwhile, and finds the one event that is left.
 */
#include "agent/share/overflow.h"

#include <linux/kcmp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "agent/container/group.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "protocol/fs_feed.h"

#define FDINFO_MAX (256 * BH_MIB)
/*
 * The wait for a freeze is capped. A thread that waits for the file server does not freeze, but it
 * cannot read an event either.
 */
#define FREEZE_MS 1000
#define EVENTS_PER_ROUND 2048
/* This precedes a FUSE file's handle in fdinfo. The node's id follows, its high half first. */
#define FUSE_HANDLE " fhandle-type:81 f_handle:"

/* The inotify instances of one container that are to overflow. */
struct search {
	const uint64_t *nodes;
	int *fds;
	size_t count;
};

static void search_free(struct search *search)
{
	while (search->count > 0)
		close(search->fds[--search->count]);
	free(search->fds);
}

static bool is_among(const char *handle, const uint64_t *nodes)
{
	char digits[17];
	uint64_t bytes, id;

	snprintf(digits, sizeof(digits), "%.16s", handle);
	bytes = strtoull(digits, NULL, 16);
	id = (uint64_t)be32toh((uint32_t)(bytes >> 32)) << 32 | be32toh((uint32_t)bytes);
	while (*nodes && *nodes != id)
		nodes++;
	return *nodes;
}

static bool watches_any(pid_t pid, const char *number, const uint64_t *nodes)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/%d/fdinfo/%s", pid, number);
	bh_auto(bh_buf_free) struct bh_buf info = { 0 };
	struct bh_err err;

	if (bh_read_file(AT_FDCWD, path, FDINFO_MAX, &info, &err) < 0)
		return false;
	for (const char *next = bh_buf_text(&info); (next = strstr(next, FUSE_HANDLE));) {
		next += strlen(FUSE_HANDLE);
		if (!*nodes || is_among(next, nodes))
			return true;
	}
	return false;
}

static bool is_inotify(int dir_fd, const char *number)
{
	char target[32] = { 0 };

	return readlinkat(dir_fd, number, target, sizeof(target) - 1) > 0 &&
	       bh_streq(target, "anon_inode:inotify");
}

static void add_instance(struct search *search, pid_t pid, int number)
{
	bh_auto(bh_closep) int pidfd = pidfd_open(pid, 0);
	bh_auto(bh_closep) int fd = pidfd_getfd(pidfd, number, 0);

	if (fd < 0)
		return;
	for (size_t i = 0; i < search->count; i++) {
		if (syscall(SYS_kcmp, getpid(), getpid(), KCMP_FILE, fd, search->fds[i]) == 0)
			return;
	}
	search->fds = bh_realloc(search->fds, search->count + 1, sizeof(*search->fds));
	search->fds[search->count++] = bh_take_fd(&fd);
}

static void search_process(pid_t pid, void *context)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/%d/fd", pid);
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, path);
	struct search *search = context;
	struct dirent *entry;

	while (dir && (entry = bh_next_entry(dir))) {
		if (is_inotify(dirfd(dir), entry->d_name) &&
		    watches_any(pid, entry->d_name, search->nodes))
			add_instance(search, pid, (int)strtol(entry->d_name, NULL, 10));
	}
}

static size_t queued_bytes(int fd)
{
	int size = 0;

	(void)ioctl(fd, FIONREAD, &size);
	return (size_t)size;
}

/* Reads events away. The descriptor may block, so each read is of what is known to be there. */
static void discard(int fd, size_t size)
{
	static char events[64 * BH_KIB];

	while (size > 0 && queued_bytes(fd) > 0) {
		ssize_t got = read(fd, events, bh_min(size, sizeof(events)));

		if (got <= 0)
			return;
		size -= (size_t)got;
	}
}

/* Fills an inotify queue. Two kinds of event alternate, since the kernel merges equal ones. */
static void fill(int fd, int file_fd)
{
	const struct timespec modified[] = { { .tv_nsec = UTIME_OMIT }, { .tv_nsec = UTIME_NOW } };
	size_t before;

	do {
		before = queued_bytes(fd);
		for (int i = 0; i < EVENTS_PER_ROUND; i++)
			(void)futimens(file_fd, i % 2 ? modified : NULL);
	} while (queued_bytes(fd) >= before + EVENTS_PER_ROUND * sizeof(struct inotify_event));
}

/* Leaves only IN_Q_OVERFLOW in a queue. Our watch goes while it is full, which drops IN_IGNORED. */
static void overflow(int fd)
{
	bh_auto(bh_closep) int file_fd = memfd_create("overflow", MFD_CLOEXEC);
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", file_fd);
	int wd = inotify_add_watch(fd, path, IN_ATTRIB | IN_MODIFY);

	if (wd < 0) {
		bh_warn("tell a watcher that it has missed events: %m");
		return;
	}
	discard(fd, queued_bytes(fd));
	fill(fd, file_fd);
	(void)inotify_rm_watch(fd, wd);
	discard(fd, bh_max(queued_bytes(fd), sizeof(struct inotify_event)) -
			    sizeof(struct inotify_event));
}

static void await_frozen(int group_fd)
{
	bh_auto(bh_closep) int fd = openat(group_fd, "cgroup.events", O_RDONLY | O_CLOEXEC);
	int64_t deadline_ms = bh_deadline_ms(FREEZE_MS);
	char text[256] = { 0 };

	while (pread(fd, text, sizeof(text) - 1, 0) > 0 && !bh_keyed_number(text, "frozen") &&
	       poll(&(struct pollfd){ fd, POLLPRI }, 1, bh_left_ms(deadline_ms)) > 0)
		continue;
}

/* Overflows a container's queues while it is frozen. A container that is paused stays so. */
static int overflow_frozen(int group_fd, const struct search *search, struct bh_err *err)
{
	bh_auto(bh_closep) __attribute__((unused)) int lock_fd = group_lock_freezers();
	bh_auto(bh_buf_free) struct bh_buf before = { 0 };

	if (bh_read_file(group_fd, "cgroup.freeze", BH_KIB, &before, err) < 0 ||
	    bh_write_setting(group_fd, "cgroup.freeze", "1", err) < 0)
		return bh_err_result(err);
	await_frozen(group_fd);
	for (size_t i = 0; i < search->count; i++)
		overflow(search->fds[i]);
	return bh_write_setting(group_fd, "cgroup.freeze", bh_buf_text(&before), err);
}

void overflow_raise(const uint64_t *nodes)
{
	bh_auto(bh_close_dirp) DIR *groups = bh_open_dir(AT_FDCWD, GROUP_PARENT);
	struct dirent *entry;

	while (groups && (entry = bh_next_entry(groups))) {
		bh_auto(bh_closep) int group_fd =
			openat(dirfd(groups), entry->d_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		bh_auto(search_free) struct search search = { nodes };
		struct bh_err err;

		if (group_fd >= 0)
			group_for_each_pid(group_fd, search_process, &search);
		if (search.count > 0 && overflow_frozen(group_fd, &search, &err) < 0)
			bh_warn("tell a watcher that it has missed events: %s", err.text);
	}
}

void overflow_seek_watchers(int share_fd)
{
	bh_auto(bh_closep) int top_fd = open(GUEST_CGROUP_ROOT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	bh_auto(search_free) struct search search = { &(const uint64_t){ 0 } };

	group_for_each_pid(top_fd, search_process, &search);
	if (search.count > 0)
		(void)ioctl(share_fd, FS_FEED_WATCHING);
}
