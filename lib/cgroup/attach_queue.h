/*
 * Adds processes to a cgroup in the background. Moving a process makes the kernel wait for an RCU
 * grace period, and a systemd scope takes longer still; a guest can start meanwhile. Thread-safe.
 */
#pragma once

#include <pthread.h>

#include "cgroup/cgroup.h"

struct intake {
	pthread_mutex_t lock;
	bool closed;
	struct intake_job *jobs;
};
#define INTAKE_OPEN ((struct intake){ .lock = PTHREAD_MUTEX_INITIALIZER })

/*
 * cgroup_add, in the order of the calls. Until the intake is closed it returns at once, and a
 * failure is reported then. A process that exits first is no failure. Begin with one that will
 * last, because systemd removes a scope that is left empty.
 */
int intake_add(struct intake *intake, struct cgroup *cgroup, pid_t pid, struct bh_err *err);

/* Waits until every process is in. Call it before the cgroup is used, removed or freed. */
int intake_close(struct intake *intake, struct bh_err *err);
