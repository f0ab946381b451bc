/*
 * An event loop on epoll. Watches and timers live inside their owners, who find themselves with
 * bh_container_of, and who may remove and free any of them from any callback. One thread uses a
 * loop; only bh_loop_modify may be called from others.
 */
#pragma once

#include <sys/epoll.h>

#include "base/err.h"

struct bh_loop;

struct bh_watch {
	int fd;
	void (*ready)(struct bh_watch *watch, uint32_t events);
	bool added;
};

struct bh_timer {
	void (*expired)(struct bh_timer *timer);
	int64_t deadline_ms;
	struct bh_timer *prev, *next;
};

int bh_loop_new(struct bh_loop **out, struct bh_err *err);
void bh_loop_free(struct bh_loop *loop);
BH_DEFINE_AUTO(struct bh_loop *, bh_loop_free)

/* Starts to watch for epoll events. Set fd and ready first. The descriptor stays the caller's. */
int bh_loop_add(struct bh_loop *loop, struct bh_watch *watch, uint32_t events, struct bh_err *err);
void bh_loop_modify(struct bh_loop *loop, struct bh_watch *watch, uint32_t events);

/*
 * Stops watching, which must precede closing the descriptor. A watch that is not added is left
 * alone.
 */
void bh_loop_remove(struct bh_loop *loop, struct bh_watch *watch);

/* Removes the watch and closes its descriptor. */
void bh_loop_close(struct bh_loop *loop, struct bh_watch *watch);

/* A timer starts zeroed but for expired, and fires once. Starting it again moves it. */
void bh_timer_start(struct bh_loop *loop, struct bh_timer *timer, int64_t delay_ms);
void bh_timer_stop(struct bh_loop *loop, struct bh_timer *timer);

/* Waits at most timeout_ms, and runs what is due. */
void bh_loop_run_once(struct bh_loop *loop, int timeout_ms);

/* Runs until a callback calls bh_loop_quit. */
void bh_loop_run(struct bh_loop *loop);
void bh_loop_quit(struct bh_loop *loop);
