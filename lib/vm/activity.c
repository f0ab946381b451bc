#include "vm/activity.h"

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"

/* A halted guest's timers take far less than this, and a boot takes far more. */
#define IDLE_NS_PER_S (30 * BH_NS_PER_MS)

static bool read_thread_file(DIR *threads, const char *thread, const char *name, struct bh_buf *out)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", thread, name);
	struct bh_err ignored; /* the thread has ended */

	return bh_read_file(dirfd(threads), path, 4 * BH_KIB, out, &ignored) == 0;
}

static void add_thread(struct activity *total, DIR *threads, const char *thread)
{
	bh_auto(bh_buf_free) struct bh_buf times = { 0 };
	bh_auto(bh_buf_free) struct bh_buf stat = { 0 };
	const char *name_end;
	char *rest;

	if (!read_thread_file(threads, thread, "schedstat", &times) ||
	    !read_thread_file(threads, thread, "stat", &stat))
		return;
	total->running_ns += strtoll(bh_buf_text(&times), &rest, 10);
	total->starved_ns += strtoll(rest, NULL, 10);
	name_end = strrchr(bh_buf_text(&stat), ')');
	total->awake |= name_end && !bh_skip_prefix(name_end, ") S");
}

void activity_add(struct activity *total, pid_t pid)
{
	bh_auto(bh_freep) char *path = bh_format("/proc/%d/task", pid);
	bh_auto(bh_close_dirp) DIR *threads = bh_open_dir(AT_FDCWD, path);
	struct dirent *entry;

	while (threads && (entry = bh_next_entry(threads)))
		add_thread(total, threads, entry->d_name);
}

bool activity_was_idle(const struct activity *before, const struct activity *after)
{
	return before->running_ns > 0 && !after->awake &&
	       llabs(after->running_ns - before->running_ns) < IDLE_NS_PER_S;
}
