#include "guest/clock_sync.h"

#include <math.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/thread.h"

#define SAMPLES_MAX 8
#define GOOD_ENOUGH_NS (2 * BH_NS_PER_MS)
#define CATCH_UP_MS 2000

#define SKEW_MAX 0.01
#define CHECK_EVERY_MS 50
#define CHECKS_MAX 40

struct clock_sync {
	struct agent_client *agent;
	int step_fd; /* a timer that never expires, and that a step or a suspend cancels */
	int wake_fd;
	pthread_t thread;
	bool started;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct clock_model model;
	uint64_t rounds_begun, rounds_ended;
	bool stopping;
};

struct host_time host_time_now(void)
{
	int64_t raw_ns = bh_clock_ns(CLOCK_MONOTONIC_RAW);

	return (struct host_time){
		.raw_ns = raw_ns,
		.monotonic_ns = raw_ns + bh_clock_offset_ns(CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW),
		.boot_ns = raw_ns + bh_clock_offset_ns(CLOCK_BOOTTIME, CLOCK_MONOTONIC_RAW),
		.real_ns = raw_ns + bh_clock_offset_ns(CLOCK_REALTIME, CLOCK_MONOTONIC_RAW),
	};
}

static int take_one(struct agent_client *agent, struct clock_sample *out, struct bh_err *err)
{
	struct host_time sent = host_time_now();
	int64_t guest_ns, half_ns;

	if (agent_read_clock(agent, &guest_ns, err) < 0)
		return bh_err_result(err);
	half_ns = (bh_clock_ns(CLOCK_MONOTONIC_RAW) - sent.raw_ns) / 2;
	*out = (struct clock_sample){
		.host = { sent.raw_ns + half_ns, sent.monotonic_ns + half_ns,
			  sent.boot_ns + half_ns, sent.real_ns + half_ns },
		.guest_ns = guest_ns,
		.error_ns = half_ns,
	};
	return 0;
}

/* Reads the guest's raw clock a few times, and keeps the most exact. */
static int take_sample(struct agent_client *agent, struct clock_sample *out, struct bh_err *err)
{
	struct clock_sample best = { .error_ns = INT64_MAX }, sample = { 0 };

	for (int i = 0; i < SAMPLES_MAX && best.error_ns > GOOD_ENOUGH_NS; i++) {
		if (take_one(agent, &sample, err) < 0)
			return bh_err_result(err);
		if (sample.error_ns < best.error_ns)
			best = sample;
	}
	*out = best;
	return 0;
}

/* A busy host only widens the error, so it can delay the verdict but never fail a good clock. */
int clock_check_rate(struct agent_client *agent, struct bh_err *err)
{
	struct clock_sample first, last;
	double skew, error = INFINITY;

	if (take_sample(agent, &first, err) < 0)
		return bh_err_result(err);
	for (int i = 0; i < CHECKS_MAX && error > SKEW_MAX; i++) {
		poll(NULL, 0, CHECK_EVERY_MS);
		if (take_sample(agent, &last, err) < 0)
			return bh_err_result(err);
		skew = clock_skew(&first, &last, &error);
		if (fabs(skew) > SKEW_MAX + error)
			return bh_refuse(err, ERANGE,
					 "its clock runs at %.2f times the host's rate", 1 + skew);
	}
	return 0;
}

static void set_clock(struct clock_sync *sync)
{
	struct clock_sample sample;
	Clock__Setting setting;
	struct bh_err ignored; /* others report a guest that has ended */

	if (take_sample(sync->agent, &sample, &ignored) < 0)
		return;
	pthread_mutex_lock(&sync->lock);
	setting = clock_model_update(&sync->model, &sample);
	pthread_mutex_unlock(&sync->lock);
	agent_set_clock(sync->agent, &setting, &ignored);
}

static void await_change(struct clock_sync *sync, int timeout_ms)
{
	struct pollfd entries[] = { { sync->step_fd, POLLIN }, { sync->wake_fd, POLLIN } };
	eventfd_t count;

	poll(entries, bh_countof(entries), timeout_ms);
	for (size_t i = 0; i < bh_countof(entries); i++)
		if (entries[i].revents)
			eventfd_read(entries[i].fd, &count);
}

static void *follow(void *argument)
{
	struct clock_sync *sync = argument;
	bh_guard(&sync->lock);

	while (!sync->stopping) {
		bool due = clock_model_is_due(&sync->model, host_time_now());
		int timeout_ms = sync->model.look_again_ms;

		sync->rounds_begun++;
		if (due) {
			pthread_mutex_unlock(&sync->lock);
			set_clock(sync);
			pthread_mutex_lock(&sync->lock);
		}
		sync->rounds_ended++;
		pthread_cond_broadcast(&sync->changed);
		pthread_mutex_unlock(&sync->lock);
		await_change(sync, timeout_ms);
		pthread_mutex_lock(&sync->lock);
	}
	return NULL;
}

int clock_sync_start(struct agent_client *agent, struct host_time sent, struct clock_sync **out,
		     struct bh_err *err)
{
	static const struct itimerspec never = { .it_value.tv_sec = INT64_MAX / BH_NS_PER_S };
	bh_auto(clock_sync_freep) struct clock_sync *sync = bh_new(struct clock_sync);

	sync->agent = agent;
	sync->model = clock_model_new(sent, bh_clock_ns(CLOCK_MONOTONIC_RAW) - sent.raw_ns);
	pthread_mutex_init(&sync->lock, NULL);
	pthread_cond_init(&sync->changed, NULL);
	sync->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	sync->step_fd = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK);
	if (sync->wake_fd < 0 || sync->step_fd < 0 ||
	    timerfd_settime(sync->step_fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never,
			    NULL) < 0)
		return bh_fail(err, errno, "watch the host's clock");
	if (bh_thread_start(&sync->thread, follow, sync, err) < 0)
		return bh_err_result(err);
	sync->started = true;
	*out = bh_take(&sync);
	return 0;
}

void clock_sync_catch_up(struct clock_sync *sync)
{
	int64_t deadline_ms = bh_deadline_ms(CATCH_UP_MS);
	uint64_t round;

	if (!sync)
		return;
	bh_guard(&sync->lock);

	round = sync->rounds_begun;
	if (clock_model_is_due(&sync->model, host_time_now())) {
		round++;
		eventfd_write(sync->wake_fd, 1);
	}
	while (sync->rounds_ended < round && bh_cond_wait(&sync->changed, &sync->lock, deadline_ms))
		continue;
}

void clock_sync_start_over(struct clock_sync *sync)
{
	if (!sync)
		return;
	pthread_mutex_lock(&sync->lock);
	sync->model = clock_model_new(host_time_now(), INT64_MAX / 2);
	pthread_mutex_unlock(&sync->lock);
	clock_sync_catch_up(sync);
}

void clock_sync_free(struct clock_sync *sync)
{
	if (!sync)
		return;
	if (sync->started) {
		pthread_mutex_lock(&sync->lock);
		sync->stopping = true;
		pthread_mutex_unlock(&sync->lock);
		eventfd_write(sync->wake_fd, 1);
		pthread_join(sync->thread, NULL);
	}
	bh_closep(&sync->step_fd);
	bh_closep(&sync->wake_fd);
	free(sync);
}
