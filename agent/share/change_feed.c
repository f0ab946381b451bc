/*
 * The guest's end of the change feed, which docs/file-cache.md explains. A process of its own, the
 * replayer, fetches each of the host's changes and repeats it with an ordinary system call.
 */
#include "agent/share/change_feed.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <signal.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "agent/agent.h"
#include "agent/boot/boot.h"
#include "agent/mounts/submounts.h"
#include "agent/share/overflow.h"
#include "agent/share/waiters.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "protocol/fs_feed.h"

/*
 * The share's read-ahead, in KiB. A file keeps the value that held when it was opened. A fault in a
 * mapping reads this much around it, so the first program gets little, or every guest would hold a
 * copy of all of it. Later files get what one request can carry, eight times the kernel's default.
 */
#define READ_AHEAD_AT_FIRST "24"
#define READ_AHEAD "1024"

static int replayer_fd = -1; /* a socket to the replayer */
static bool following;
static char *narrow_setting; /* the path of the read-ahead's setting, until it is widened */

struct place {
	int dir_fd;
	const char *name;
};

static void place_close(struct place *place)
{
	bh_closep(&place->dir_fd);
}

/* Reads a name and opens its directory. If that is gone, the guest has nothing to correct. */
static struct place read_place(int share_fd, struct bh_reader *text)
{
	struct open_how how = {
		.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
	};
	const char *dir = bh_read_string(text);
	const char *name = bh_read_string(text);

	return (struct place){ name ? (int)syscall(SYS_openat2, share_fd, dir, &how, sizeof(how))
				    : -1,
			       name };
}

/* Forces a lookup of a name by trying to make it. The server never lets that succeed. */
static void refresh(const struct place *place)
{
	if (place->dir_fd < 0)
		return;
	setfsgid(FS_FEED_GID_REFRESH);
	(void)mknodat(place->dir_fd, place->name, S_IFREG, 0);
}

/* Fetches a directory's attributes. The guest drops its cached listing if they have changed. */
static void refresh_dir(const struct place *place)
{
	struct statx stat;

	setfsgid(0);
	(void)statx(place->dir_fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_MTIME, &stat);
}

static int open_regular(const struct place *place, int mode)
{
	bh_auto(bh_closep) int fd = openat(place->dir_fd, place->name, O_PATH | O_NOFOLLOW);
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", fd);
	struct statx stat;

	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &stat) < 0 ||
	    !S_ISREG(stat.stx_mode))
		return -1;
	return open(path, mode | O_NONBLOCK);
}

/*
 * Replays a write. An open drops the pages, setting one time raises IN_MODIFY, and both IN_ATTRIB.
 */
static void replay_write(const struct place *place, uint32_t flags)
{
	const struct timespec modified[] = { { .tv_nsec = UTIME_OMIT }, { .tv_nsec = UTIME_NOW } };
	bh_auto(bh_closep) int fd = flags & FS_FEED_CLOSE ? open_regular(place, O_WRONLY) : -1;

	if (fd < 0 && flags & FS_FEED_DATA)
		fd = open_regular(place, O_RDONLY);
	if (flags & FS_FEED_MODIFY)
		(void)utimensat(place->dir_fd, place->name, modified, AT_SYMLINK_NOFOLLOW);
	if (flags & FS_FEED_ATTRIB)
		(void)utimensat(place->dir_fd, place->name, NULL, AT_SYMLINK_NOFOLLOW);
}

/* Makes the call that a change stands for. Returns false if the directory may be out of date. */
static bool repeat_call(const struct fs_feed_change *change, const struct place *at,
			const struct place *to)
{
	bool is_dir = change->flags & FS_FEED_DIR;

	setfsgid(FS_FEED_GID_REPLAY);
	switch (change->kind) {
	case FS_FEED_CREATE:
		return (is_dir ? mkdirat(at->dir_fd, at->name, 0)
			       : mknodat(at->dir_fd, at->name, S_IFREG, 0)) == 0;
	case FS_FEED_REMOVE:
		return unlinkat(at->dir_fd, at->name, is_dir ? AT_REMOVEDIR : 0) == 0;
	case FS_FEED_MOVE:
		return to->name && renameat(at->dir_fd, at->name, to->dir_fd, to->name) == 0;
	case FS_FEED_WRITE:
		replay_write(at, change->flags);
		return true;
	default:
		return true;
	}
}

/*
 * Replays a change, and then looks its names up again, since the host may have changed them anew.
 */
static void replay(int share_fd, const struct fs_feed_change *change)
{
	struct bh_reader text = { .next = (const uint8_t *)change->text,
				  .left = sizeof(change->text) };
	bh_auto(place_close) struct place at = read_place(share_fd, &text);
	bh_auto(place_close) struct place to = { .dir_fd = -1 };
	bool replayed;

	if (!at.name)
		return;
	if (change->kind == FS_FEED_MOVE)
		to = read_place(share_fd, &text);
	replayed = repeat_call(change, &at, &to);
	refresh(&at);
	refresh(&to);
	if (!replayed) {
		refresh_dir(&at);
		refresh_dir(&to);
	}
	setfsgid(0);
}

/* Drops the dentries and inodes that are not in use. The first pass only ages recent ones. */
static void drop_unused(void)
{
	struct bh_err err;

	for (int pass = 0; pass < 2; pass++) {
		if (bh_write_setting(AT_FDCWD, "/proc/sys/vm/drop_caches", "2", &err) < 0)
			bh_warn("%s", err.text);
	}
}

static _Noreturn void follow_feed(int share_fd)
{
	static struct fs_feed_change change;

	while (ioctl(share_fd, FS_FEED_NEXT, &change) == 0) {
		if (change.kind == FS_FEED_LOST)
			drop_unused();
		else if (change.kind == FS_FEED_WAITERS)
			waiters_inspect(share_fd, &change);
		else if (change.kind == FS_FEED_OVERFLOW)
			overflow_raise(change.nodes);
		else if (change.kind == FS_FEED_SEEK_WATCHERS)
			overflow_seek_watchers(share_fd);
		else if (change.kind == FS_FEED_MOUNT)
			submounts_attach(&change.mount);
		else
			replay(share_fd, &change);
	}
	bh_error("follow the host's changes to files: %s", strerror(errno));
	_exit(EXIT_FAILURE);
}

static int narrow_read_ahead(int share_fd, struct bh_err *err)
{
	struct statx stat;

	if (statx(share_fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &stat) < 0)
		return bh_fail(err, errno, "stat %s", AGENT_SHARE);
	narrow_setting = bh_format("/sys/class/bdi/%u:%u/read_ahead_kb", stat.stx_dev_major,
				   stat.stx_dev_minor);
	return bh_write_setting(AT_FDCWD, narrow_setting, READ_AHEAD_AT_FIRST, err);
}

void files_widen_read_ahead(void)
{
	bh_auto(bh_freep) char *path = bh_take(&narrow_setting);
	struct bh_err err;

	if (path && bh_write_setting(AT_FDCWD, path, READ_AHEAD, &err) < 0)
		bh_warn("%s", err.text);
}

static _Noreturn void await_share(int socket_fd)
{
	struct bh_fds fds = { 0 };
	struct bh_err err;
	sigset_t all;
	char byte;

	/* The replayer must survive the OOM killer and a `kill -1`. */
	if (bh_write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "-1000", &err) < 0)
		bh_warn("%s", err.text);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	bh_close_others((int[]){ socket_fd, bh_log_config.fd }, 2);
	if (bh_receive(socket_fd, &byte, 1, &fds, 0) != 1 || fds.count != 1)
		_exit(EXIT_FAILURE);
	follow_feed(fds.fd[0]);
}

/* Stops the guest, since without the replayer every start and every lock would wait for good. */
static void replayer_exited(struct agent_child *child, int status)
{
	struct bh_err err;

	bh_err_set(&err, EIO, false,
		   "the process that follows the host's files ended with status %d", status);
	guest_abort(&err);
}

int files_boot(struct bh_err *err)
{
	static struct agent_child replayer = { .exited = replayer_exited };
	int pair[2];
	pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0 ? -1 : fork();

	if (pid < 0)
		return bh_fail(err, errno, "start a process to follow the host's changes to files");
	if (pid == 0)
		await_share(pair[1]);
	close(pair[1]);
	replayer_fd = pair[0];
	replayer.pid = pid;
	agent_child_watch(&replayer);
	return 0;
}

int files_start(struct bh_err *err)
{
	/* The open waits until the server has answered. */
	bh_auto(bh_closep) int share_fd = open(AGENT_SHARE, O_RDONLY | O_CLOEXEC);
	ssize_t sent;

	if (share_fd < 0)
		return bh_fail(err, errno, "open %s", AGENT_SHARE);
	if (narrow_read_ahead(share_fd, err) < 0)
		return bh_err_result(err);
	following = true;
	sent = bh_send(replayer_fd, "", 1, &(struct bh_fds){ 1, { share_fd } }, 0);
	return sent < 0 ? bh_fail(err, (int)-sent, "follow the host's changes to files") : 0;
}

static int catch_up_through(int at_fd, const char *dir, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = openat(at_fd, dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || ioctl(fd, FS_FEED_CATCH_UP) < 0)
		return bh_fail(err, errno, "catch up with the host's changes to files");
	return 0;
}

int files_catch_up(struct bh_err *err)
{
	return following ? catch_up_through(AT_FDCWD, AGENT_SHARE, err) : 0;
}

/* It does nothing if the root is a tmpfs or unreadable, which leaves no way to ask the server. */
int files_catch_up_inside(int volumes_fd, struct bh_err *err)
{
	int result = following ? catch_up_through(volumes_fd, volumes_fd < 0 ? "/" : ".", err) : 0;

	return result == -ENOTTY || result == -EACCES ? 0 : result;
}
