#include "fs/background/background.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "fs/feed/feed.h"
#include "fs/feed/missed.h"
#include "fs/locks/waiter.h"
#include "fs/nodes/handle.h"
#include "fs/nodes/mount.h"
#include "fs/watch/inotify.h"
#include "fs/watch/watch.h"

/*
 * Reading events in batches saves a wake-up for each. The guest's own changes raise them too, and
 * can wait longer, though not until they fill the kernel's queue of 16,384.
 */
#define HOST_BATCH_MS 5
#define OWN_BATCH_MS 40
#define LOCK_RETRY_MS 20
#define SIGNAL_CHECK_MS 100
#define SIGNAL_CHECK_EACH_MS 1 /* more for each waiter, since the agent looks at every one */
#define CLEANUP_MS 250

/* When each job is due, or BH_FOREVER. */
struct schedule {
	int64_t events_ms, locks_ms, signals_ms, cleanup_ms;
};

static bool is_due(int64_t deadline_ms)
{
	return bh_left_ms(deadline_ms) == 0;
}

static int64_t earlier(int64_t a_ms, int64_t b_ms)
{
	return a_ms == BH_FOREVER || (b_ms != BH_FOREVER && b_ms < a_ms) ? b_ms : a_ms;
}

static void collect_events(struct fs_server *server, struct schedule *due)
{
	fs_guard(server);
	enum fs_events origin = fs_watch_collect(server);

	if (origin == FS_EVENTS_NONE)
		due->events_ms = BH_FOREVER;
	else
		due->events_ms =
			bh_deadline_ms(origin == FS_EVENTS_OWN ? OWN_BATCH_MS : HOST_BATCH_MS);
}

static void retry_locks(struct fs_server *server, struct schedule *due)
{
	unsigned count = fs_waiters_retry(server);

	if (count == 0) {
		due->locks_ms = due->signals_ms = BH_FOREVER;
		return;
	}
	due->locks_ms = bh_deadline_ms(LOCK_RETRY_MS);
	if (is_due(due->signals_ms)) {
		fs_guard(server);
		if (!fs_changes_is_inspecting_waiters(server))
			fs_changes_add(server, FS_FEED_WAITERS, NULL, NULL);
		fs_changes_deliver(server);
	}
	if (due->signals_ms == BH_FOREVER || is_due(due->signals_ms))
		due->signals_ms = bh_deadline_ms(SIGNAL_CHECK_MS + count * SIGNAL_CHECK_EACH_MS);
}

/* A request that ends after resting is set wakes us, so none leaves a chore behind. */
static void clean_up(struct fs_server *server, struct schedule *due)
{
	bool more;

	server->idle = true;
	more = fs_handles_poll(server);
	fs_guard(server);
	more |= fs_cache_age(server, bh_now_ms() - CLEANUP_MS);
	more |= fs_watch_seek_watchers(server);
	more |= fs_missed_report(server);
	fs_changes_deliver(server);
	if (more)
		server->idle = false;
	due->cleanup_ms = more ? bh_deadline_ms(CLEANUP_MS) : BH_FOREVER;
}

static int inotify_fd(struct fs_server *server)
{
	fs_guard(server);
	return fs_inotify_fd(server);
}

static void run_once(struct fs_server *server, struct schedule *due)
{
	struct pollfd fds[] = {
		{ server->wake_fd, POLLIN },
		{ server->config.mountinfo_fd, POLLPRI },
		{ due->events_ms == BH_FOREVER ? server->fanotify_fd : -1, POLLIN },
		{ due->events_ms == BH_FOREVER ? inotify_fd(server) : -1, POLLIN },
	};
	eventfd_t count;

	(void)poll(fds, bh_countof(fds),
		   bh_left_ms(earlier(due->events_ms, earlier(due->locks_ms, due->cleanup_ms))));
	if (fds[0].revents && eventfd_read(server->wake_fd, &count) == 0 &&
	    due->cleanup_ms == BH_FOREVER)
		due->cleanup_ms = bh_deadline_ms(CLEANUP_MS);
	if (fds[1].revents)
		fs_mounts_compare(server);
	/* A request may have read inotify's events, and left them held. */
	if (fds[0].revents && fds[3].fd >= 0)
		due->events_ms = bh_deadline_ms(HOST_BATCH_MS);
	if (fds[1].revents || fds[2].revents || fds[3].revents || is_due(due->events_ms))
		collect_events(server, due);
	if (fds[0].revents || is_due(due->locks_ms))
		retry_locks(server, due);
	if (is_due(due->cleanup_ms))
		clean_up(server, due);
}

static void *run(void *argument)
{
	struct schedule due = { BH_FOREVER, BH_FOREVER, BH_FOREVER, bh_deadline_ms(CLEANUP_MS) };
	struct fs_server *server = argument;

	while (!server->stopping)
		run_once(server, &due);
	fs_waiters_stop_threads(server);
	return NULL;
}

int fs_background_start(struct fs_server *server)
{
	struct bh_err err;
	int result;

	server->stopping = false;
	result = bh_thread_start(&server->background_thread, run, server, &err);
	server->background_started = result == 0;
	return result;
}

void fs_background_stop(struct fs_server *server)
{
	if (!server->background_started)
		return;
	server->stopping = true;
	fs_wake_background(server);
	pthread_join(server->background_thread, NULL);
	server->background_started = false;
}

void fs_wake_background(struct fs_server *server)
{
	(void)eventfd_write(server->wake_fd, 1);
}
