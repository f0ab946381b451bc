/*
 * A thread that keeps a guest's wall clock within 50 ms of the host's, through drift, steps and
 * suspends. Whatever the guest answers, it is asked only a few times a second. Thread-safe.
 */
#pragma once

#include "guest/client.h"
#include "guest/clock_model.h"

struct clock_sync;

struct host_time host_time_now(void);

/* Fails if the guest's raw clock is certain to run more than 1% fast or slow. Give the
 * client a timeout_max_ms. */
int clock_check_rate(struct agent_client *agent, struct bh_err *err);

/* Starts to follow. At some moment since sent, the guest set its clock to sent.real_ns. */
int clock_sync_start(struct agent_client *agent, struct host_time sent, struct clock_sync **out,
		     struct bh_err *err);

/* If the guest's clock is off, waits a little while for it to be set. sync may be NULL. */
void clock_sync_catch_up(struct clock_sync *sync);

/* Does the same for a guest whose clock has stood still for a while. */
void clock_sync_start_over(struct clock_sync *sync);

/* The connection to the agent must have ended. */
void clock_sync_free(struct clock_sync *sync);
BH_DEFINE_AUTO(struct clock_sync *, clock_sync_free)
