/*
 * Adds processes to a cgroup in the background. Moving a process makes the kernel wait for an RCU
 * grace period, and a systemd scope takes longer still; a guest can start meanwhile. Thread-safe.
 */
#pragma once

#include <pthread.h>

#include "cgroup/cgroup.h"

struct attach_queue {
	pthread_mutex_t lock;
	bool closed;
	struct attach_queue_job *jobs;
};
#define ATTACH_QUEUE_OPEN ((struct attach_queue){ .lock = PTHREAD_MUTEX_INITIALIZER })

/*
 * Queues a cgroup_add. Until the queue is closed it returns at once, and the close reports any
 * failure. A process that exits first is no failure. Begin with one that will last, because systemd
 * removes a scope that is left empty.
 */
int attach_queue_add(struct attach_queue *queue, struct cgroup *cgroup, pid_t pid,
		     struct bh_err *err);

/* Waits until every process is in. Call it before the cgroup is used, removed or freed. */
int attach_queue_close(struct attach_queue *queue, struct bh_err *err);
