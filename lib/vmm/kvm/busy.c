#include "vmm/kvm/busy.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/time.h>

#define BUSY_FAULTS 3072      /* 12 MiB; a start takes half as many */
#define LARGE_KIB (24 * 1024) /* beyond what it held on becoming busy */

/* A start also writes to the kernel's data for each further vCPU, even for one that is absent. */
#define VCPU_FAULTS 256
#define ABSENT_VCPU_FAULTS 32

/* These are of CPU time, so that nothing wakes an idle clone. */
#define INTERVAL_MIN_US 50000
#define INTERVAL_MAX_US 800000

static int check_after(struct busy_watch *busy, long cpu_us)
{
	busy->interval_us = cpu_us;
	return setitimer(ITIMER_PROF, &(struct itimerval){ .it_value.tv_usec = cpu_us }, NULL);
}

static void check(struct bh_watch *watch, uint32_t events)
{
	struct busy_watch *busy = bh_container_of(watch, struct busy_watch, watch);
	struct signalfd_siginfo signal;
	struct rusage usage;

	if (read(watch->fd, &signal, sizeof(signal)) < 0 || getrusage(RUSAGE_SELF, &usage) < 0)
		return;
	if (!busy->busy_kib && usage.ru_minflt >= busy->busy_faults) {
		busy->busy_kib = usage.ru_maxrss;
		busy->became_busy(busy);
	}
	if (busy->busy_kib && usage.ru_maxrss >= busy->busy_kib + LARGE_KIB) {
		bh_loop_close(busy->loop, watch);
		busy->became_large(busy);
		return;
	}
	check_after(busy, usage.ru_minflt > busy->faults
				  ? INTERVAL_MIN_US
				  : bh_min(2 * busy->interval_us, INTERVAL_MAX_US));
	busy->faults = usage.ru_minflt;
}

int busy_watch_start(struct busy_watch *busy, unsigned vcpus, unsigned vcpus_max,
		     struct bh_err *err)
{
	sigset_t signals;

	busy->busy_faults =
		BUSY_FAULTS + (vcpus - 1) * VCPU_FAULTS + (vcpus_max - vcpus) * ABSENT_VCPU_FAULTS;
	sigemptyset(&signals);
	sigaddset(&signals, SIGPROF);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	busy->watch =
		(struct bh_watch){ signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK), check };
	if (busy->watch.fd < 0 || check_after(busy, INTERVAL_MIN_US) < 0)
		return bh_fail(err, errno, "start a timer of CPU time");
	return bh_loop_add(busy->loop, &busy->watch, EPOLLIN, err);
}
