#include "fs/watch/inotify.h"

#include <sys/inotify.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "fs/background/background.h"
#include "fs/core/fd.h"
#include "fs/feed/feed.h"
#include "fs/watch/watch.h"

/* The user's other programs draw on the same limit, fs.inotify.max_user_watches. */
#define WATCHES_MAX 16384
#define HELD_MAX 16384
/* A request that blocks on the host holds events up for no longer than this. */
#define HOLD_MS 1000
/* How far back a request looks for its own events. */
#define SEARCH_DEPTH 1024
#define READS_MAX 256

#define EVENTS \
	(IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_EXCL_UNLINK)

struct held {
	struct held *prev, *next;
	int wd;
	uint32_t mask, cookie;
	char name[];
};

struct fs_inotify {
	int fd;
	unsigned watch_count;
	struct held *held;
	unsigned held_count;
	/* The first so many were read before the phase changed, at this time. */
	unsigned old_count;
	int64_t phase_ms;
};

/* An instance counts against a small limit, so a sandbox gets one only when it needs one. */
static int open_instance(struct fs_server *server)
{
	fs_guard(server);
	int fd = server->inotify ? server->inotify->fd
				 : fs_result(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));

	if (fd >= 0 && !server->inotify) {
		server->inotify = bh_new(struct fs_inotify);
		server->inotify->fd = fd;
		fs_wake_background(server);
	}
	return fs_inotify_has_room(server) ? fd : -ENOSPC;
}

int fs_inotify_add(struct fs_server *server, int fd)
{
	int instance_fd = open_instance(server);

	if (instance_fd < 0)
		return instance_fd;
	return fs_result(inotify_add_watch(instance_fd, fs_fd_path(fd).text, EVENTS));
}

bool fs_inotify_has_room(const struct fs_server *server)
{
	return !server->inotify || server->inotify->watch_count < WATCHES_MAX;
}

void fs_inotify_hold(struct fs_server *server)
{
	server->inotify->watch_count++;
}

/* The thread that resets the server may not make the call, and closes the instance next. */
void fs_inotify_release(struct fs_server *server, int wd)
{
	server->inotify->watch_count--;
	if (!server->stopping)
		(void)inotify_rm_watch(server->inotify->fd, wd);
}

int fs_inotify_fd(const struct fs_server *server)
{
	return server->inotify ? server->inotify->fd : -1;
}

static void drop_first(struct fs_inotify *inotify)
{
	struct held *held = inotify->held;

	inotify->held = held->next;
	if (held->next)
		held->next->prev = held->prev;
	inotify->held_count--;
	free(held);
}

static void hold(struct fs_inotify *inotify, const struct inotify_event *event, const char *name)
{
	size_t length = strnlen(name, event->len);
	struct held *held = bh_alloc(1, sizeof(*held) + length + 1);

	held->wd = event->wd;
	held->mask = event->mask;
	held->cookie = event->cookie;
	memcpy(held->name, name, length);
	DL_APPEND(inotify->held, held);
	inotify->held_count++;
}

static void read_events(struct fs_server *server)
{
	struct fs_inotify *inotify = server->inotify;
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
		fs_changes_lost(server);
	if (was_empty && inotify->held)
		fs_wake_background(server);
}

/*
 * A like change that the host made just before is withdrawn too. That loses nothing, since the
 * guest raises its own event afterwards. The event stays in the list, with no kind.
 */
void fs_inotify_discard(struct fs_server *server, int wd, const char *name, uint32_t mask)
{
	struct fs_inotify *inotify = server->inotify;
	struct held *held;

	read_events(server);
	held = inotify->held;
	for (unsigned i = 0; i < bh_min(inotify->held_count, SEARCH_DEPTH); i++) {
		held = held->prev;
		if (held->wd == wd && held->mask & mask && bh_streq(held->name, name))
			held->mask = 0;
	}
}

/* Reports the first event, together with the second if the two are one rename. */
static unsigned report_first(struct fs_server *server)
{
	struct fs_inotify *inotify = server->inotify;
	struct held *first = inotify->held, *to = first->next;

	if (!to || !(first->mask & IN_MOVED_FROM) || !(to->mask & IN_MOVED_TO) ||
	    to->cookie != first->cookie)
		to = NULL;
	if (first->mask)
		fs_watch_report(server, first->mask, first->wd, first->name, to ? to->wd : -1,
				to ? to->name : NULL);
	drop_first(inotify);
	if (to)
		drop_first(inotify);
	return to ? 2 : 1;
}

static void report(struct fs_server *server, unsigned count)
{
	for (unsigned done = 0; done < count && server->inotify->held;)
		done += report_first(server);
}

bool fs_inotify_collect(struct fs_server *server, bool flush)
{
	struct fs_inotify *inotify = server->inotify;

	if (!inotify)
		return false;
	read_events(server);
	if (flush || !server->requests_in_phase[!server->phase] ||
	    bh_now_ms() - inotify->phase_ms > HOLD_MS) {
		report(server, flush ? inotify->held_count : inotify->old_count);
		inotify->old_count = inotify->held_count;
		inotify->phase_ms = bh_now_ms();
		server->phase = !server->phase;
	}
	return inotify->held;
}

void fs_inotify_close(struct fs_server *server)
{
	bh_auto(bh_freep) struct fs_inotify *inotify = bh_take(&server->inotify);

	if (!inotify)
		return;
	while (inotify->held)
		drop_first(inotify);
	close(inotify->fd);
}
