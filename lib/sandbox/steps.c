#include "sandbox/steps.h"

#include "base/clock.h"
#include "base/log.h"

int steps_run(const struct step *steps, int (*check)(void *context, struct bh_err *err),
	      void *context, struct bh_err *err)
{
	for (const struct step *step = steps; step->name; step++) {
		int64_t began_ns = bh_clock_ns(CLOCK_MONOTONIC);

		if (check(context, err) < 0)
			return bh_err_result(err);
		if (step->run(context, err) < 0) {
			check(context, err);
			return bh_err_result(err);
		}
		bh_debug("create: %s: %.2f ms", step->name,
			 (double)(bh_clock_ns(CLOCK_MONOTONIC) - began_ns) / BH_NS_PER_MS);
	}
	return 0;
}
