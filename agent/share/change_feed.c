/* The guest's end of the change feed. protocol/fs_feed.h says how it works. */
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
 * In KiB. A file keeps the value that held when it was opened. A fault in a mapping reads this much
 * around it, so the first program gets little, or every guest would hold a copy of all of it.
 * Afterwards it is what one request can carry, eight times the kernel's default.
 */
#define READ_AHEAD_AT_FIRST "32"
#define READ_AHEAD "1024"

static int follower_fd = -1; /* to the process that follows the feed */
static bool following;
static char *narrow_setting; /* the path of the read-ahead's setting, until it is widened */

struct spot {
	int dir_fd;
	const char *name;
};

static void spot_close(struct spot *spot)
{
	bh_closep(&spot->dir_fd);
}

/* The directory may be out of reach by now. The guest has then nothing of it to correct. */
static struct spot read_spot(int share_fd, struct bh_reader *text)
{
	struct open_how how = {
		.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
	};
	const char *dir = bh_read_string(text);
	const char *name = bh_read_string(text);

	return (struct spot){ name ? (int)syscall(SYS_openat2, share_fd, dir, &how, sizeof(how))
				   : -1,
			      name };
}

/* Making a name is the one way to force its lookup. The server never lets it succeed. */
static void refresh(const struct spot *spot)
{
	if (spot->dir_fd < 0)
		return;
	setfsgid(FS_FEED_GID_REFRESH);
	(void)mknodat(spot->dir_fd, spot->name, S_IFREG, 0);
}

/* A directory's listing is kept for as long as its attributes say that it has not changed. */
static void refresh_dir(const struct spot *spot)
{
	struct statx stat;

	setfsgid(0);
	(void)statx(spot->dir_fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_MTIME, &stat);
}

static int open_regular(const struct spot *spot, int mode)
{
	bh_auto(bh_closep) int fd = openat(spot->dir_fd, spot->name, O_PATH | O_NOFOLLOW);
	bh_auto(bh_freep) char *path = bh_format("/proc/self/fd/%d", fd);
	struct statx stat;

	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &stat) < 0 ||
	    !S_ISREG(stat.stx_mode))
		return -1;
	return open(path, mode | O_NONBLOCK);
}

/* Opening drops the file's pages. Setting one time raises IN_MODIFY, and both IN_ATTRIB. */
static void act_write(const struct spot *spot, uint32_t flags)
{
	const struct timespec modified[] = { { .tv_nsec = UTIME_OMIT }, { .tv_nsec = UTIME_NOW } };
	bh_auto(bh_closep) int fd = flags & FS_FEED_CLOSE ? open_regular(spot, O_WRONLY) : -1;

	if (fd < 0 && flags & FS_FEED_DATA)
		fd = open_regular(spot, O_RDONLY);
	if (flags & FS_FEED_MODIFY)
		(void)utimensat(spot->dir_fd, spot->name, modified, AT_SYMLINK_NOFOLLOW);
	if (flags & FS_FEED_ATTRIB)
		(void)utimensat(spot->dir_fd, spot->name, NULL, AT_SYMLINK_NOFOLLOW);
}

/* False if the directory's attributes may still be the old ones. */
static bool act(const struct fs_feed_change *change, const struct spot *at, const struct spot *to)
{
	bool is_dir = change->flags & FS_FEED_DIR;

	setfsgid(FS_FEED_GID_ACT);
	switch (change->kind) {
	case FS_FEED_CREATE:
		return (is_dir ? mkdirat(at->dir_fd, at->name, 0)
			       : mknodat(at->dir_fd, at->name, S_IFREG, 0)) == 0;
	case FS_FEED_REMOVE:
		return unlinkat(at->dir_fd, at->name, is_dir ? AT_REMOVEDIR : 0) == 0;
	case FS_FEED_MOVE:
		return to->name && renameat(at->dir_fd, at->name, to->dir_fd, to->name) == 0;
	case FS_FEED_WRITE:
		act_write(at, change->flags);
		return true;
	default:
		return true;
	}
}

/* The host may have moved on since, so whatever the act left in the cache is checked. */
static void replay(int share_fd, const struct fs_feed_change *change)
{
	struct bh_reader text = { .next = (const uint8_t *)change->text,
				  .left = sizeof(change->text) };
	bh_auto(spot_close) struct spot at = read_spot(share_fd, &text);
	bh_auto(spot_close) struct spot to = { .dir_fd = -1 };
	bool acted;

	if (!at.name)
		return;
	if (change->kind == FS_FEED_MOVE)
		to = read_spot(share_fd, &text);
	acted = act(change, &at, &to);
	refresh(&at);
	refresh(&to);
	if (!acted) {
		refresh_dir(&at);
		refresh_dir(&to);
	}
	setfsgid(0);
}

/* The first pass only ages an entry that was used lately. */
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

	/* It must outlast a container that the kernel is told to spare, and a `kill -1`. */
	if (bh_write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "-1000", &err) < 0)
		bh_warn("%s", err.text);
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	bh_close_others((int[]){ socket_fd, bh_log_config.fd }, 2);
	if (bh_receive(socket_fd, &byte, 1, &fds, 0) != 1 || fds.count != 1)
		_exit(EXIT_FAILURE);
	follow_feed(fds.fd[0]);
}

/* Without it, every start and every lock would wait for good. */
static void follower_exited(struct agent_child *child, int status)
{
	struct bh_err err;

	bh_err_set(&err, EIO, false,
		   "the process that follows the host's files ended with status %d", status);
	guest_abort(&err);
}

int files_boot(struct bh_err *err)
{
	static struct agent_child follower = { .exited = follower_exited };
	int pair[2];
	pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0 ? -1 : fork();

	if (pid < 0)
		return bh_fail(err, errno, "start a process to follow the host's changes to files");
	if (pid == 0)
		await_share(pair[1]);
	close(pair[1]);
	follower_fd = pair[0];
	follower.pid = pid;
	agent_child_watch(&follower);
	return 0;
}

int files_start(struct bh_err *err)
{
	/* This waits until the server has answered. */
	bh_auto(bh_closep) int share_fd = open(AGENT_SHARE, O_RDONLY | O_CLOEXEC);
	ssize_t sent;

	if (share_fd < 0)
		return bh_fail(err, errno, "open %s", AGENT_SHARE);
	if (narrow_read_ahead(share_fd, err) < 0)
		return bh_err_result(err);
	following = true;
	sent = bh_send(follower_fd, "", 1, &(struct bh_fds){ 1, { share_fd } }, 0);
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

/* A root that is a tmpfs, or that the user may not read, leaves no way to ask. */
int files_catch_up_inside(int volumes_fd, struct bh_err *err)
{
	int result = following ? catch_up_through(volumes_fd, volumes_fd < 0 ? "/" : ".", err) : 0;

	return result == -ENOTTY || result == -EACCES ? 0 : result;
}
