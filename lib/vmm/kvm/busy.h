/*
 * Notices when a clone has begun to use memory in earnest. Only CPU time that the process uses runs
 * the check, so an idle sandbox is never woken for it.
 */
#pragma once

#include "base/loop.h"

struct busy_watch {
	/* Each runs once, on the loop, and in this order. */
	void (*became_busy)(struct busy_watch *busy);
	void (*became_large)(struct busy_watch *busy);
	struct bh_loop *loop;

	struct bh_watch watch;
	long busy_faults; /* more than a start takes */
	long interval_us;
	long faults;   /* at the last check */
	long busy_kib; /* what it held on becoming busy, or 0 */
};

/* Starts the watch. Fill in the first three members. Every other thread has to block SIGPROF. */
int busy_watch_start(struct busy_watch *busy, unsigned vcpus, unsigned vcpus_max,
		     struct bh_err *err);
