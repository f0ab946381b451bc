#include "agent/clock.h"

#include <sys/timex.h>

#include "base/clock.h"
#include "base/log.h"
#include "protocol/clock.pb-c.h"

#define STEP_NS (20 * BH_NS_PER_MS) /* a smaller error is slewed away */
#define NOISE_NS BH_NS_PER_MS
#define SLEW_PPB 500000

/* adjtimex takes a rate in two parts: the length of a tick, and a frequency in 2^-16 ppm. */
#define TICK_US 10000
#define TICK_RANGE_US 1000
#define PPB_PER_TICK_US (BH_NS_PER_S / TICK_US)
#define FREQUENCY_PER_PPM 65536

static int64_t rate_ppb;

/* The clock as the agent last set it. Any difference is the work of a container. */
static int64_t left_epoch_ns;
static long left_tick_us = TICK_US, left_frequency;

static int64_t container_offset_ns; /* by which containers have stepped it */
static bool container_steers;	    /* one has changed its rate, as an NTP client does */

/* Returns the wall clock's lead over the monotonic clock, which only a step changes. */
static int64_t read_epoch_ns(void)
{
	return bh_clock_offset_ns(CLOCK_REALTIME, CLOCK_MONOTONIC);
}

static void notice_containers(void)
{
	int64_t moved_ns = read_epoch_ns() - left_epoch_ns;
	struct timex now = { 0 };

	if (llabs(moved_ns) > NOISE_NS) {
		container_offset_ns += moved_ns;
		left_epoch_ns += moved_ns;
	}
	if (adjtimex(&now) >= 0 && (now.tick != left_tick_us || now.freq != left_frequency))
		container_steers = true;
}

static int set_rate(int64_t ppb, struct bh_err *err)
{
	int64_t longer_us = bh_max(bh_min(ppb / PPB_PER_TICK_US, TICK_RANGE_US), -TICK_RANGE_US);
	struct timex change = {
		.modes = ADJ_TICK | ADJ_FREQUENCY,
		.tick = TICK_US + longer_us,
		.freq = (ppb - longer_us * PPB_PER_TICK_US) * FREQUENCY_PER_PPM / 1000,
	};

	if (adjtimex(&change) < 0)
		return bh_fail(err, errno, "set the clock's rate");
	left_tick_us = change.tick;
	left_frequency = change.freq;
	return 0;
}

static int step(int64_t by_ns, struct bh_err *err)
{
	int64_t fraction_ns = (by_ns % BH_NS_PER_S + BH_NS_PER_S) % BH_NS_PER_S;
	struct timex change = {
		.modes = ADJ_SETOFFSET,
		.time = { (by_ns - fraction_ns) / BH_NS_PER_S, fraction_ns / 1000 },
	};

	if (adjtimex(&change) < 0)
		return bh_fail(err, errno, "set the clock");
	left_epoch_ns = read_epoch_ns();
	return 0;
}

static void end_slew(struct bh_timer *timer)
{
	struct bh_err err;

	notice_containers();
	if (!container_steers && set_rate(rate_ppb, &err) < 0)
		bh_error("agent: %s", err.text);
}

static struct bh_timer slew_timer = { end_slew };

/*
 * Slews the clock by changing its rate until a timer expires. The kernel's own slew ends at a tick,
 * so it overshoots in an idle guest, which has none.
 */
static int slew(int64_t by_ns, struct bh_err *err)
{
	bh_timer_start(agent_loop, &slew_timer, llabs(by_ns) * 1000 / SLEW_PPB);
	return set_rate(rate_ppb + (by_ns > 0 ? SLEW_PPB : -SLEW_PPB), err);
}

static int64_t measure_lag_ns(const Clock__Setting *setting)
{
	int64_t since_ns = bh_clock_ns(CLOCK_MONOTONIC_RAW) - setting->raw_ns;
	int64_t gained_ns = (int64_t)((double)since_ns * (double)setting->rate_ppb / BH_NS_PER_S);

	return setting->realtime_ns - setting->raw_ns + gained_ns + container_offset_ns -
	       bh_clock_offset_ns(CLOCK_REALTIME, CLOCK_MONOTONIC_RAW);
}

/*
 * Follows the host's clock. As under runc, where there is only one clock, the last to set it wins:
 * the host or a container.
 */
static int handle_set(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Clock__Setting *setting = message;
	int64_t lag_ns;

	notice_containers();
	if (setting->stepped) {
		container_offset_ns = 0;
		container_steers = false;
	}
	if (container_steers)
		return 0;
	bh_timer_stop(agent_loop, &slew_timer);
	rate_ppb = setting->rate_ppb;
	lag_ns = measure_lag_ns(setting);
	if (llabs(lag_ns) <= bh_max(setting->error_ns, NOISE_NS))
		return set_rate(rate_ppb, err);
	if (llabs(lag_ns) <= STEP_NS)
		return slew(lag_ns, err);
	return step(lag_ns, err) ?: set_rate(rate_ppb, err);
}

static int handle_read(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	Clock__Reading reading = CLOCK__READING__INIT;

	reading.raw_ns = bh_clock_ns(CLOCK_MONOTONIC_RAW);
	return ttrpc_reply(call, &reading);
}

int clock_start(int64_t realtime_ns, struct bh_err *err)
{
	struct timespec now = { realtime_ns / BH_NS_PER_S, realtime_ns % BH_NS_PER_S };

	if (clock_settime(CLOCK_REALTIME, &now) < 0)
		return bh_fail(err, errno, "set the clock");
	left_epoch_ns = read_epoch_ns();
	return 0;
}

static const struct ttrpc_method methods[] = {
	{ "ReadClock", handle_read },
	{ "SetClock", handle_set },
	{ 0 },
};

static const struct ttrpc_service rpc = { .descriptor = &clock__clock__descriptor,
					  .methods = methods };

const struct agent_service clock_service = { .rpc = &rpc };
