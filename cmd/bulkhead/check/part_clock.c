/*
 * The parts that judge a guest's clocks, in a clone and after a checkpoint's restore. A reading is
 * only known to lie between the question and the answer, so a busy host fails nothing.
 */
#include "base/alloc.h"
#include "base/clock.h"
#include "check/parts.h"

#define WALL_TOLERANCE_MS 50 /* as docs/clock.md promises */
#define RATE_TOLERANCE 0.01
#define SLEEP_MS 2000
#define SLEEP_REQUEST "sleep 2"
#define LATE_WAKE_MS 10000

/* One reading of the guest's monotonic clock, and when it was taken, in ms. */
struct reading {
	double asked, answered; /* the host's */
	double guest;
};

static double clock_ms(clockid_t clock)
{
	return (double)bh_clock_ns(clock) / BH_NS_PER_MS;
}

/* Reads the guest's clocks, and fails if its wall clock is wrong. */
static int read_clocks(struct subject *subject, struct reading *out, struct bh_err *err)
{
	double earliest_ms = clock_ms(CLOCK_REALTIME), wall_ms, ahead_ms;
	char *rest;

	out->asked = clock_ms(CLOCK_MONOTONIC);
	if (subject_ask(subject, "time", err) < 0)
		return bh_err_result(err);
	out->answered = clock_ms(CLOCK_MONOTONIC);
	wall_ms = (double)strtoll(subject->answer, &rest, 10) / BH_NS_PER_MS;
	out->guest = (double)strtoll(rest, NULL, 10) / BH_NS_PER_MS;
	ahead_ms = wall_ms - clock_ms(CLOCK_REALTIME);
	if (ahead_ms > WALL_TOLERANCE_MS)
		return bh_refuse(err, EIO, "the wall clock is %.0f ms ahead of the host's",
				 ahead_ms);
	if (earliest_ms - wall_ms > WALL_TOLERANCE_MS)
		return bh_refuse(err, EIO, "the wall clock is %.0f ms behind the host's",
				 earliest_ms - wall_ms);
	return 0;
}

static int check_advance(const struct reading *before, const struct reading *after, double least_ms,
			 struct bh_err *err)
{
	double most_ms = after->answered - before->asked, seen_ms = after->guest - before->guest;

	if (seen_ms < least_ms * (1 - RATE_TOLERANCE) || seen_ms > most_ms * (1 + RATE_TOLERANCE))
		return bh_refuse(err, EIO, "the monotonic clock moved by %.0f ms, not %.0f to %.0f",
				 seen_ms, least_ms, most_ms);
	return 0;
}

static int check_sleep(struct subject *subject, struct bh_err *err)
{
	struct reading before, after;
	double slept_ms;

	if (read_clocks(subject, &before, err) < 0 ||
	    subject_ask(subject, SLEEP_REQUEST, err) < 0 || read_clocks(subject, &after, err) < 0)
		return bh_err_result(err);
	slept_ms = after.asked - before.answered;
	if (slept_ms < SLEEP_MS * (1 - RATE_TOLERANCE) || slept_ms > SLEEP_MS + LATE_WAKE_MS)
		return bh_refuse(err, EIO, "a sleep of %d ms took %.0f ms", SLEEP_MS, slept_ms);
	return check_advance(&before, &after, slept_ms, err);
}

int part_clock(struct part_run *run, struct bh_err *err)
{
	bh_auto(subject_close) struct subject subject = SUBJECT_NONE;

	/* The first answer waits for the start, which would leave much room for a wrong clock. */
	if (subject_start(&subject, run->trial, NULL, err) < 0 ||
	    subject_ask(&subject, "time", err) < 0 || check_sleep(&subject, err) < 0)
		return bh_err_result(err);
	bh_buf_printf(&run->detail, "within %d ms of the host's, and it runs at the same rate",
		      WALL_TOLERANCE_MS);
	return subject_finish(&subject, err);
}

static bool has_criu(const struct settings *settings)
{
	bh_auto(bh_freep) char *path = bh_format("%s/extras/criu", settings->image_dir);

	return access(path, F_OK) == 0;
}

static int restore_with_registers(struct subject *subject, struct bh_err *err)
{
	if (subject_ask(subject, "hold", err) < 0 || subject_move(subject, err) < 0)
		return bh_err_result(err);
	return subject_ask(subject, "", err);
}

int part_restore(struct part_run *run, struct bh_err *err)
{
	bh_auto(subject_close) struct subject subject = SUBJECT_NONE;
	struct reading before = { .asked = clock_ms(CLOCK_MONOTONIC) }, after;

	if (!has_criu(run->trial->settings)) {
		bh_buf_printf(&run->detail, "this guest image has no criu");
		return PART_SKIPPED;
	}
	if (subject_start(&subject, run->trial, NULL, err) < 0 ||
	    subject_ask(&subject, "time", err) < 0)
		return bh_err_result(err);
	before.guest = (double)strtoll(strchrnul(subject.answer, ' '), NULL, 10) / BH_NS_PER_MS;
	if (restore_with_registers(&subject, err) < 0)
		return bh_err_result(err);
	bh_buf_printf(&run->detail, "%.15s registers and the clocks outlast a checkpoint",
		      subject.answer);
	if (read_clocks(&subject, &after, err) < 0 || check_advance(&before, &after, 0, err) < 0 ||
	    check_sleep(&subject, err) < 0)
		return bh_wrap(err, "after the restore");
	return subject_finish(&subject, err);
}
