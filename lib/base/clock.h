/* Time for deadlines and durations. */
#pragma once

#include <limits.h>
#include <time.h>

#include "base/macro.h"

#define BH_NS_PER_S INT64_C(1000000000)
#define BH_NS_PER_MS INT64_C(1000000)

/* A timeout or a deadline that never expires. */
#define BH_FOREVER (-1)

static inline int64_t bh_clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * BH_NS_PER_S + now.tv_nsec;
}

/*
 * Returns how far one clock is ahead of another. It keeps the quickest of a few tries, which was
 * not interrupted.
 */
static inline int64_t bh_clock_offset_ns(clockid_t clock, clockid_t base)
{
	int64_t least_ns = INT64_MAX, offset_ns = 0;

	for (int i = 0; i < 3; i++) {
		int64_t before_ns = bh_clock_ns(base), now_ns = bh_clock_ns(clock);
		int64_t taken_ns = bh_clock_ns(base) - before_ns;

		if (taken_ns < least_ns) {
			least_ns = taken_ns;
			offset_ns = now_ns - before_ns - taken_ns / 2;
		}
	}
	return offset_ns;
}

static inline int64_t bh_now_ms(void)
{
	return bh_clock_ns(CLOCK_MONOTONIC) / BH_NS_PER_MS;
}

static inline int64_t bh_deadline_ms(int64_t timeout_ms)
{
	return timeout_ms < 0 ? BH_FOREVER : bh_now_ms() + timeout_ms;
}

/* Returns the timeout, as poll takes it, that ends at a deadline. */
static inline int bh_left_ms(int64_t deadline_ms)
{
	int64_t left_ms;

	if (deadline_ms < 0)
		return BH_FOREVER;
	left_ms = deadline_ms - bh_now_ms();
	return left_ms < 0 ? 0 : (int)bh_min(left_ms, INT_MAX);
}
