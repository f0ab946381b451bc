#include "base/thread.h"

#include <malloc.h>
#include <signal.h>

#include "base/clock.h"

#define STACK_SIZE (512 * BH_KIB)

int bh_thread_start(pthread_t *out, void *(*run)(void *), void *argument, struct bh_err *err)
{
	pthread_attr_t attributes;
	pthread_t thread;
	sigset_t blocked;
	int code;

	/*
	 * An arena costs memory. And with several, malloc counts the processors and opens a file in
	 * /proc when it sees fit, for which a jail would kill the process.
	 */
	mallopt(M_ARENA_MAX, 1);

	sigfillset(&blocked);
	sigdelset(&blocked, SIGBUS);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGSYS);
	pthread_attr_init(&attributes);
	pthread_attr_setsigmask_np(&attributes, &blocked);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	if (!out)
		pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	code = pthread_create(out ?: &thread, &attributes, run, argument);
	pthread_attr_destroy(&attributes);
	return code ? bh_fail(err, code, "start a thread") : 0;
}

bool bh_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, int64_t deadline_ms)
{
	struct timespec until = { deadline_ms / 1000, deadline_ms % 1000 * BH_NS_PER_MS };

	if (deadline_ms < 0)
		return pthread_cond_wait(cond, mutex) == 0;
	return pthread_cond_clockwait(cond, mutex, CLOCK_MONOTONIC, &until) == 0;
}
