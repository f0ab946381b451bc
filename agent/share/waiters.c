#include "agent/share/waiters.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "base/alloc.h"
#include "base/file.h"

#define F_SETLKW_OF_32_BITS 14 /* F_SETLKW64, as a 32-bit program passes it */

/* Reads one of a thread's files in /proc. Returns an empty text if the thread is gone. */
static const char *read_entry(uint32_t pid, const char *name, struct bh_buf *out)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/%u/%s", pid, name);
	struct bh_err err;

	return bh_read_file(AT_FDCWD, path, 4 * BH_KIB, out, &err) < 0 ? "" : bh_buf_text(out);
}

/* Tells whether a waiting thread has a signal, which turns its state from S into D. */
static bool is_signalled(uint32_t pid)
{
	bh_auto(bh_buf_free) struct bh_buf stat = { 0 };
	const char *name_end = strrchr(read_entry(pid, "stat", &stat), ')');

	return name_end && bh_skip_prefix(name_end, ") D");
}

/*
 * Tells whether a thread is in F_SETLKW by its call's second argument, which for flock is never 7.
 */
static bool is_in_setlkw(uint32_t pid)
{
	bh_auto(bh_buf_free) struct bh_buf call = { 0 };
	const char *first = strchr(read_entry(pid, "syscall", &call), ' ');
	const char *second = first ? strchr(first + 1, ' ') : NULL;
	uint32_t command = second ? (uint32_t)strtoull(second, NULL, 16) : 0;

	return command == F_SETLKW || command == F_SETLKW_OF_32_BITS;
}

void waiters_inspect(int share_fd, const struct fs_feed_change *change)
{
	for (const uint32_t *pid = change->pids; *pid; pid++) {
		if (is_signalled(*pid))
			(void)ioctl(share_fd, FS_FEED_INTERRUPT, pid);
		else if (change->flags & FS_FEED_CYCLE && is_in_setlkw(*pid))
			(void)ioctl(share_fd, FS_FEED_POSIX_WAIT, pid);
	}
}
