/* Linked into bulkhead-selftest, this gives it what a broken guest would: one fault for each part.
 */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

#include "base/fd.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(bh_write_all) __real_bh_write_all, __wrap_bh_write_all;
__typeof__(clock_gettime) __real_clock_gettime, __wrap_clock_gettime;
__typeof__(mmap) __real_mmap64, __wrap_mmap64;
__typeof__(pthread_barrier_wait) __real_pthread_barrier_wait, __wrap_pthread_barrier_wait;
__typeof__(pthread_join) __real_pthread_join, __wrap_pthread_join;
__typeof__(sched_getcpu) __real_sched_getcpu, __wrap_sched_getcpu;

/* One bit changes on its way to a file or a socket. */
int __wrap_bh_write_all(int fd, const void *data, size_t size)
{
	((uint8_t *)data)[4096] ^= 1;
	return __real_bh_write_all(fd, data, size);
}

/* The wall clock is a minute ahead. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
	int result = __real_clock_gettime(clock, now);

	now->tv_sec += clock == CLOCK_REALTIME ? 60 : 0;
	return result;
}

/* The first two pages of new memory are one page. */
void *__wrap_mmap64(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	uint8_t *map = __real_mmap64(address, size, protection, flags, fd, offset);
	bh_auto(bh_closep) int page_fd = memfd_create("page", MFD_CLOEXEC);

	if (flags & MAP_ANONYMOUS && ftruncate(page_fd, 4096) == 0)
		for (size_t i = 0; i < 2; i++)
			__real_mmap64(map + i * 4096, 4096, protection, MAP_SHARED | MAP_FIXED,
				      page_fd, 0);
	return map;
}

/* A thread runs on the wrong vCPU. */
int __wrap_sched_getcpu(void)
{
	return __real_sched_getcpu() + 1;
}

static void mask_alarm(int how)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGALRM);
	pthread_sigmask(how, &set, NULL);
}

/* These two turn the interruptions below from a thread that waits to those that work. */
int __wrap_pthread_barrier_wait(pthread_barrier_t *barrier)
{
	mask_alarm(SIG_UNBLOCK);
	return __real_pthread_barrier_wait(barrier);
}

int __wrap_pthread_join(pthread_t thread, void **result)
{
	mask_alarm(SIG_BLOCK);
	return __real_pthread_join(thread, result);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* A register that compiled code seldom uses changes under a thread that is interrupted. */
static void spoil_register(int number, siginfo_t *info, void *context)
{
	((ucontext_t *)context)->uc_mcontext.fpregs->_xmm[15].element[0]++;
}

__attribute__((constructor)) static void start_interrupting(void)
{
	const struct sigaction action = { .sa_sigaction = spoil_register,
					  .sa_flags = SA_SIGINFO | SA_RESTART };
	const struct timeval period = { .tv_usec = 20000 };

	sigaction(SIGALRM, &action, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL);
}
