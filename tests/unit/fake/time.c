/*
 * A monotonic clock that a test can move forward. The linker sends the product's calls here. The
 * kernel knows nothing of a skip, so a wait that one may cut short is made of short slices.
 */
#include <poll.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "fake/internal.h"

#define SLICE_MS 5

__typeof__(clock_gettime) __real_clock_gettime, __wrap_clock_gettime;
__typeof__(poll) __real_poll, __wrap_poll;
__typeof__(pthread_cond_clockwait) __real_pthread_cond_clockwait, __wrap_pthread_cond_clockwait;
__typeof__(pthread_mutex_clocklock) __wrap_pthread_mutex_clocklock;

/* Relaxed, or ThreadSanitizer would take every look at the clock for a synchronisation. */
static atomic_llong skipped_ns;
static atomic_bool may_skip;
#define LOAD(variable) atomic_load_explicit(&(variable), memory_order_relaxed)

static int64_t to_ns(const struct timespec *time)
{
	return time->tv_sec * BH_NS_PER_S + time->tv_nsec;
}

static struct timespec from_ns(int64_t ns)
{
	return (struct timespec){ ns / BH_NS_PER_S, ns % BH_NS_PER_S };
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *out)
{
	int result = __real_clock_gettime(clock, out);

	if (clock == CLOCK_MONOTONIC)
		*out = from_ns(to_ns(out) + LOAD(skipped_ns));
	return result;
}

int __wrap_poll(struct pollfd *entries, nfds_t count, int timeout_ms)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	int result;

	if (timeout_ms <= 0 || !LOAD(may_skip))
		return __real_poll(entries, count, timeout_ms);
	do
		result = __real_poll(entries, count, bh_min(bh_left_ms(deadline_ms), SLICE_MS));
	while (result == 0 && bh_left_ms(deadline_ms) > 0);
	return result;
}

/* The end of a slice passes for a spurious wakeup, which every caller must expect. */
int __wrap_pthread_cond_clockwait(pthread_cond_t *cond, pthread_mutex_t *mutex, clockid_t clock,
				  const struct timespec *deadline)
{
	int64_t until_ns = to_ns(deadline);
	struct timespec until;

	if (LOAD(may_skip))
		until_ns = bh_min(until_ns, bh_clock_ns(clock) + SLICE_MS * BH_NS_PER_MS);
	until = from_ns(until_ns - LOAD(skipped_ns));
	if (__real_pthread_cond_clockwait(cond, mutex, clock, &until) == 0)
		return 0;
	return bh_clock_ns(clock) < to_ns(deadline) ? 0 : ETIMEDOUT;
}

/* It never calls the real one, which ThreadSanitizer does not know. */
int __wrap_pthread_mutex_clocklock(pthread_mutex_t *mutex, clockid_t clock,
				   const struct timespec *deadline)
{
	while (pthread_mutex_trylock(mutex) != 0) {
		if (bh_clock_ns(clock) >= to_ns(deadline))
			return ETIMEDOUT;
		__real_poll(NULL, 0, 1);
	}
	return 0;
}

void fake_allow_skips(void)
{
	may_skip = true;
}

void fake_skip_time(int ms)
{
	skipped_ns += ms * BH_NS_PER_MS;
}

void fake_time_reset(void)
{
	may_skip = false;
}
