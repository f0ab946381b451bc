#include "fs/watch/inotify.h"

#include <sys/inotify.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/clock.h"

/* The user's other programs draw on the same limit, fs.inotify.max_user_watches. */
#define WATCHES_MAX 16384
#define HELD_MAX 16384
/* A request that blocks on the host holds events up for no longer than this. */
#define HOLD_MS 1000
/* A request looks for its own events among this many of the latest. */
#define SEARCH_DEPTH 1024
#define READS_MAX 256

#define EVENTS \
	(IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_EXCL_UNLINK)

struct fs_held_event {
	struct fs_held_event *prev, *next;
	int wd;
	uint32_t mask, cookie;
	char name[];
};

void fs_inotify_init(struct fs_inotify *inotify, struct fs_feed *feed)
{
	*inotify = (struct fs_inotify){ feed->core, feed, .fd = -1 };
}

/* Opens the inotify instance on first use, since instances count against a small limit. */
static int open_instance(struct fs_inotify *inotify)
{
	fs_guard(inotify->core);
	int fd =
		inotify->fd >= 0 ? inotify->fd : fs_result(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));

	if (fd >= 0 && inotify->fd < 0) {
		inotify->fd = fd;
		fs_wake_background(inotify->core);
	}
	return fs_inotify_has_room(inotify) ? fd : -ENOSPC;
}

int fs_inotify_add(struct fs_inotify *inotify, int fd)
{
	int instance_fd = open_instance(inotify);

	if (instance_fd < 0)
		return instance_fd;
	return fs_result(inotify_add_watch(instance_fd, fs_fd_path(fd).text, EVENTS));
}

bool fs_inotify_has_room(const struct fs_inotify *inotify)
{
	return inotify->watch_count < WATCHES_MAX;
}

void fs_inotify_hold(struct fs_inotify *inotify)
{
	inotify->watch_count++;
}

/* A reset skips the system call, which its thread may not make, and closes the instance next. */
void fs_inotify_release(struct fs_inotify *inotify, int wd)
{
	inotify->watch_count--;
	if (!inotify->core->stopping)
		(void)inotify_rm_watch(inotify->fd, wd);
}

static void drop_first(struct fs_inotify *inotify)
{
	struct fs_held_event *held = inotify->held;

	inotify->held = held->next;
	if (held->next)
		held->next->prev = held->prev;
	inotify->held_count--;
	free(held);
}

static void hold(struct fs_inotify *inotify, const struct inotify_event *event, const char *name)
{
	size_t length = strnlen(name, event->len);
	struct fs_held_event *held = bh_alloc(1, sizeof(*held) + length + 1);

	held->wd = event->wd;
	held->mask = event->mask;
	held->cookie = event->cookie;
	memcpy(held->name, name, length);
	DL_APPEND(inotify->held, held);
	inotify->held_count++;
}

static void read_events(struct fs_inotify *inotify)
{
	uint8_t buffer[16 * BH_KIB];
	bool lost = false, was_empty = !inotify->held;
	ssize_t size;

	for (int i = 0; i < READS_MAX && (size = read(inotify->fd, buffer, sizeof(buffer))) > 0;
	     i++) {
		for (struct bh_reader events = { buffer, (size_t)size }; events.left > 0;) {
			struct inotify_event event;
			const char *name;

			bh_read(&events, &event, sizeof(event));
			name = bh_read_view(&events, event.len);
			if (events.overrun)
				break;
			if (event.mask & IN_Q_OVERFLOW || inotify->held_count == HELD_MAX)
				lost = true;
			else
				hold(inotify, &event, name);
		}
	}
	if (lost)
		fs_feed_lost(inotify->feed);
	if (was_empty && inotify->held)
		fs_wake_background(inotify->core);
}

/*
 * An equal change that the host made just before is discarded too. That loses nothing, since the
 * guest raises its own event afterwards. The event stays in the list, with an empty mask.
 */
void fs_inotify_discard(struct fs_inotify *inotify, int wd, const char *name, uint32_t mask)
{
	struct fs_held_event *held;

	read_events(inotify);
	held = inotify->held;
	for (unsigned i = 0; i < bh_min(inotify->held_count, SEARCH_DEPTH); i++) {
		held = held->prev;
		if (held->wd == wd && held->mask & mask && bh_streq(held->name, name))
			held->mask = 0;
	}
}

/* Visits the first event, with the second if the two are one rename. Returns how many it used. */
static unsigned visit_first(struct fs_inotify *inotify, fs_inotify_visit_fn *visit, void *context)
{
	struct fs_held_event *first = inotify->held, *to = first->next;

	if (!to || !(first->mask & IN_MOVED_FROM) || !(to->mask & IN_MOVED_TO) ||
	    to->cookie != first->cookie)
		to = NULL;
	if (first->mask)
		visit(context, first->mask, first->wd, first->name, to ? to->wd : -1,
		      to ? to->name : NULL);
	drop_first(inotify);
	if (to)
		drop_first(inotify);
	return to ? 2 : 1;
}

bool fs_inotify_collect(struct fs_inotify *inotify, bool flush, fs_inotify_visit_fn *visit,
			void *context)
{
	if (inotify->fd < 0)
		return false;
	read_events(inotify);
	if (flush || !inotify->requests_in_phase[!inotify->phase] ||
	    bh_now_ms() - inotify->phase_ms > HOLD_MS) {
		unsigned count = flush ? inotify->held_count : inotify->old_count;

		for (unsigned done = 0; done < count && inotify->held;)
			done += visit_first(inotify, visit, context);
		inotify->old_count = inotify->held_count;
		inotify->phase_ms = bh_now_ms();
		inotify->phase = !inotify->phase;
	}
	return inotify->held;
}

void fs_inotify_clear(struct fs_inotify *inotify)
{
	while (inotify->held)
		drop_first(inotify);
	bh_closep(&inotify->fd);
	fs_inotify_init(inotify, inotify->feed);
}
