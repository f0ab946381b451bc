#include "fs/background/background.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "fs/locks/waiter.h"
#include "fs/watch/poll.h"

/*
 * Events are read in batches, which saves a wake-up for each. The guest's own changes raise events
 * too. Those can wait longer, but not until they fill the kernel's queue of 16,384.
 */
#define HOST_BATCH_MS 5
#define OWN_BATCH_MS 40
#define LOCK_RETRY_MS 20
#define SIGNAL_CHECK_MS 100
#define SIGNAL_CHECK_EACH_MS 1 /* is added for each waiter, since the agent inspects each */
#define CLEANUP_MS 250

/* The time at which each job is due, or BH_FOREVER. */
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

static void collect_events(struct fs_background *background, struct schedule *due)
{
	fs_guard(background->core);
	enum fs_events origin = fs_watch_collect(background->watches);

	if (origin == FS_EVENTS_NONE)
		due->events_ms = BH_FOREVER;
	else
		due->events_ms =
			bh_deadline_ms(origin == FS_EVENTS_OWN ? OWN_BATCH_MS : HOST_BATCH_MS);
}

static void retry_locks(struct fs_background *background, struct schedule *due)
{
	unsigned count = fs_waiters_retry(background->locks);

	if (count == 0) {
		due->locks_ms = due->signals_ms = BH_FOREVER;
		return;
	}
	due->locks_ms = bh_deadline_ms(LOCK_RETRY_MS);
	if (is_due(due->signals_ms)) {
		fs_guard(background->core);
		if (!fs_feed_is_inspecting_waiters(background->feed))
			fs_feed_add(background->feed, FS_FEED_WAITERS, NULL, NULL);
		fs_feed_deliver(background->feed);
	}
	if (due->signals_ms == BH_FOREVER || is_due(due->signals_ms))
		due->signals_ms = bh_deadline_ms(SIGNAL_CHECK_MS + count * SIGNAL_CHECK_EACH_MS);
}

/* Does the periodic work. idle is set first, so a request that ends meanwhile wakes us again. */
static void clean_up(struct fs_background *background, struct schedule *due)
{
	bool more;

	background->idle = true;
	more = fs_poll_open_files(background->feed, background->handles);
	fs_guard(background->core);
	more |= fs_cache_age(&background->nodes->cache, bh_now_ms() - CLEANUP_MS);
	more |= fs_watch_seek_watchers(background->watches);
	more |= fs_feed_report_missed(background->feed);
	fs_feed_deliver(background->feed);
	if (more)
		background->idle = false;
	due->cleanup_ms = more ? bh_deadline_ms(CLEANUP_MS) : BH_FOREVER;
}

static int inotify_fd(struct fs_background *background)
{
	fs_guard(background->core);
	return background->watches->inotify.fd;
}

static void run_once(struct fs_background *background, struct schedule *due)
{
	struct pollfd fds[] = {
		{ background->core->wake_fd, POLLIN },
		{ background->core->config.mountinfo_fd, POLLPRI },
		{ due->events_ms == BH_FOREVER ? background->watches->fanotify_fd : -1, POLLIN },
		{ due->events_ms == BH_FOREVER ? inotify_fd(background) : -1, POLLIN },
	};
	eventfd_t count;

	(void)poll(fds, bh_countof(fds),
		   bh_left_ms(earlier(due->events_ms, earlier(due->locks_ms, due->cleanup_ms))));
	if (fds[0].revents && eventfd_read(background->core->wake_fd, &count) == 0 &&
	    due->cleanup_ms == BH_FOREVER)
		due->cleanup_ms = bh_deadline_ms(CLEANUP_MS);
	if (fds[1].revents)
		fs_mounts_compare(background->feed, background->located);
	/* A request may have read inotify's events, and left them held. */
	if (fds[0].revents && fds[3].fd >= 0)
		due->events_ms = bh_deadline_ms(HOST_BATCH_MS);
	if (fds[1].revents || fds[2].revents || fds[3].revents || is_due(due->events_ms))
		collect_events(background, due);
	if (fds[0].revents || is_due(due->locks_ms))
		retry_locks(background, due);
	if (is_due(due->cleanup_ms))
		clean_up(background, due);
}

static void *run(void *argument)
{
	struct schedule due = { BH_FOREVER, BH_FOREVER, BH_FOREVER, bh_deadline_ms(CLEANUP_MS) };
	struct fs_background *background = argument;

	while (!background->core->stopping)
		run_once(background, &due);
	fs_waiters_stop_threads(background->locks);
	return NULL;
}

void fs_background_init(struct fs_background *background, struct fs_locks *locks,
			struct fs_located *located)
{
	*background = (struct fs_background){
		.core = locks->core,
		.nodes = locks->nodes,
		.located = located,
		.handles = locks->handles,
		.feed = locks->feed,
		.watches = locks->watches,
		.locks = locks,
	};
}

int fs_background_start(struct fs_background *background)
{
	struct bh_err err;
	int result;

	background->core->stopping = false;
	result = bh_thread_start(&background->thread, run, background, &err);
	background->started = result == 0;
	return result;
}

void fs_background_stop(struct fs_background *background)
{
	if (!background->started)
		return;
	background->core->stopping = true;
	fs_wake_background(background->core);
	pthread_join(background->thread, NULL);
	background->started = false;
}
