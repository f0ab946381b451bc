#include "base/loop.h"

#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"

struct bh_loop {
	int epoll_fd;
	bool quit;
	struct bh_timer *timers;      /* soonest first */
	struct epoll_event batch[32]; /* being dispatched; removal blanks an entry */
	int batch_size;
};

int bh_loop_new(struct bh_loop **out, struct bh_err *err)
{
	int epoll_fd = epoll_create1(EPOLL_CLOEXEC);

	if (epoll_fd < 0)
		return bh_fail(err, errno, "create an event loop");
	*out = bh_new(struct bh_loop);
	(*out)->epoll_fd = epoll_fd;
	return 0;
}

void bh_loop_free(struct bh_loop *loop)
{
	if (!loop)
		return;
	close(loop->epoll_fd);
	free(loop);
}

int bh_loop_add(struct bh_loop *loop, struct bh_watch *watch, uint32_t events, struct bh_err *err)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) < 0)
		return bh_fail(err, errno, "watch a descriptor");
	watch->added = true;
	return 0;
}

void bh_loop_modify(struct bh_loop *loop, struct bh_watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	epoll_ctl(loop->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event);
}

void bh_loop_remove(struct bh_loop *loop, struct bh_watch *watch)
{
	if (!watch->added)
		return;
	watch->added = false;
	epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
	for (int i = 0; i < loop->batch_size; i++)
		if (loop->batch[i].data.ptr == watch)
			loop->batch[i].data.ptr = NULL;
}

void bh_loop_close(struct bh_loop *loop, struct bh_watch *watch)
{
	bh_loop_remove(loop, watch);
	bh_closep(&watch->fd);
}

static int compare_deadlines(const struct bh_timer *listed, const struct bh_timer *added)
{
	return listed->deadline_ms <= added->deadline_ms ? -1 : 1;
}

void bh_timer_start(struct bh_loop *loop, struct bh_timer *timer, int64_t delay_ms)
{
	bh_timer_stop(loop, timer);
	timer->deadline_ms = bh_now_ms() + delay_ms;
	DL_INSERT_INORDER(loop->timers, timer, compare_deadlines);
}

void bh_timer_stop(struct bh_loop *loop, struct bh_timer *timer)
{
	if (!timer->prev)
		return;
	DL_DELETE(loop->timers, timer);
	timer->prev = timer->next = NULL;
}

/* Runs at most one timer, so that a timer that restarts itself starves nothing. */
static void run_due_timer(struct bh_loop *loop)
{
	struct bh_timer *timer = loop->timers;

	if (!timer || timer->deadline_ms > bh_now_ms())
		return;
	bh_timer_stop(loop, timer);
	timer->expired(timer);
}

void bh_loop_run_once(struct bh_loop *loop, int timeout_ms)
{
	int timer_ms = loop->timers ? bh_left_ms(loop->timers->deadline_ms) : BH_FOREVER;

	if (timer_ms >= 0 && (timeout_ms < 0 || timer_ms < timeout_ms))
		timeout_ms = timer_ms;
	loop->batch_size =
		epoll_wait(loop->epoll_fd, loop->batch, bh_countof(loop->batch), timeout_ms);
	for (int i = 0; i < loop->batch_size; i++) {
		struct bh_watch *watch = loop->batch[i].data.ptr;

		if (watch)
			watch->ready(watch, loop->batch[i].events);
	}
	loop->batch_size = 0;
	run_due_timer(loop);
}

void bh_loop_run(struct bh_loop *loop)
{
	while (!loop->quit)
		bh_loop_run_once(loop, BH_FOREVER);
	loop->quit = false;
}

void bh_loop_quit(struct bh_loop *loop)
{
	loop->quit = true;
}
