#include "guest/clock_model.h"

#include <math.h>

#include "base/clock.h"

/* With the 20 ms that the agent may still be slewing away, these make 50 ms. */
#define DRIFT_MAX_NS (10 * BH_NS_PER_MS)
#define DOUBT_MAX_NS (20 * BH_NS_PER_MS)

#define STEP_MIN_NS BH_NS_PER_MS

/* Nothing tells us when the host's clock changes its rate, so we look. */
#define LOOK_MIN_MS 250
#define LOOK_MAX_MS 4000

/* Both raw clocks usually count the same crystal, and differ only in how they measured it. */
#define SKEW_ERROR_AT_FIRST 500e-6
#define SKEW_ERROR_MIN 3e-6
#define RATE_MAX 0.1 /* what adjtimex can make up for */

static double clamp_rate(double rate)
{
	return bh_max(bh_min(rate, RATE_MAX), -RATE_MAX);
}

struct clock_model clock_model_new(struct host_time now, int64_t error_ns)
{
	return (struct clock_model){
		.looked = now,
		.look_again_ms = LOOK_MIN_MS,
		.set = { now, .error_ns = error_ns },
		.skew_error = SKEW_ERROR_AT_FIRST,
	};
}

static void measure_host_rate(struct clock_model *model, struct host_time now)
{
	int64_t raw_ns = now.raw_ns - model->looked.raw_ns;
	int64_t gained_ns = now.monotonic_ns - model->looked.monotonic_ns - raw_ns;

	if (raw_ns < LOOK_MIN_MS * BH_NS_PER_MS / 2)
		return;
	model->host_rate = (double)gained_ns / (double)raw_ns;
	model->looked = now;
	model->look_again_ms = bh_min(2 * model->look_again_ms, LOOK_MAX_MS);
}

/* A suspend moves both of these clocks, and a step only one. */
static bool was_stepped(struct host_time then, struct host_time now)
{
	return llabs(now.real_ns - then.real_ns - (now.boot_ns - then.boot_ns)) > STEP_MIN_NS;
}

bool clock_model_is_due(struct clock_model *model, struct host_time now)
{
	const struct clock_sample *set = &model->set;
	double since_ns = (double)(now.raw_ns - set->host.raw_ns);
	double drift_ns =
		(double)(now.real_ns - set->host.real_ns) - since_ns * (1 + model->set_rate);

	measure_host_rate(model, now);
	if (fabs(drift_ns) > DRIFT_MAX_NS || was_stepped(set->host, now)) {
		model->look_again_ms = LOOK_MIN_MS;
		return true;
	}
	return (double)set->error_ns + since_ns * model->skew_error > DOUBT_MAX_NS;
}

double clock_skew(const struct clock_sample *first, const struct clock_sample *last, double *error)
{
	double span_ns = (double)bh_max(last->host.raw_ns - first->host.raw_ns, 1);

	*error = (double)(first->error_ns + last->error_ns) / span_ns;
	return ((double)last->guest_ns - (double)first->guest_ns) / span_ns - 1;
}

static void learn_skew(struct clock_model *model, const struct clock_sample *sample)
{
	double error, skew = clock_skew(&model->set, sample, &error);
	double surprise = fabs(skew - model->skew);

	/* Its rate has changed, or it jumped in a suspend. The next sample will tell which. */
	if (surprise > model->skew_error + error) {
		model->anchor = *sample;
		model->skew_error = bh_min(2 * surprise + SKEW_ERROR_AT_FIRST, RATE_MAX);
		return;
	}
	skew = clock_skew(&model->anchor, sample, &error);
	if (error + SKEW_ERROR_MIN < model->skew_error) {
		model->skew = clamp_rate(skew);
		model->skew_error = error + SKEW_ERROR_MIN;
	}
}

Clock__Setting clock_model_update(struct clock_model *model, const struct clock_sample *sample)
{
	Clock__Setting setting = CLOCK__SETTING__INIT;

	if (model->anchored)
		learn_skew(model, sample);
	else
		model->anchor = *sample;
	model->anchored = true;
	setting.raw_ns = sample->guest_ns;
	setting.realtime_ns = sample->host.real_ns;
	setting.error_ns = sample->error_ns;
	setting.rate_ppb =
		(int64_t)(((1 + model->host_rate) / (1 + model->skew) - 1) * BH_NS_PER_S);
	setting.stepped = was_stepped(model->set.host, sample->host);
	model->set = *sample;
	model->set_rate = model->host_rate;
	return setting;
}
