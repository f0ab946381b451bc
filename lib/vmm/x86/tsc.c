#include "vmm/x86/tsc.h"

#include <x86intrin.h>

#include "base/clock.h"

#define SPAN_MS 20
#define TRIES 64

struct reading {
	uint64_t ticks;
	int64_t ns;
};

/* Reads the counter and the clock together. The quickest try is one that nothing interrupted. */
static struct reading read_both(void)
{
	uint64_t least = UINT64_MAX;
	struct reading best = { 0 };

	for (int i = 0; i < TRIES; i++) {
		uint64_t before = __rdtsc();
		int64_t ns = bh_clock_ns(CLOCK_MONOTONIC_RAW);
		uint64_t taken = __rdtsc() - before;

		if (taken < least) {
			least = taken;
			best = (struct reading){ before + taken / 2, ns };
		}
	}
	return best;
}

uint64_t tsc_measure_khz(void)
{
	struct timespec left = { .tv_nsec = SPAN_MS * BH_NS_PER_MS };
	struct reading first = read_both(), last;

	while (nanosleep(&left, &left) < 0)
		continue;
	last = read_both();
	return (uint64_t)((double)(last.ticks - first.ticks) * BH_NS_PER_MS /
			  (double)(last.ns - first.ns));
}
