/* A call that runs on a thread of its own, so that a test can act while the call waits. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/err.h"

struct job {
	int (*run)(void *argument, struct bh_err *err);
	void *argument;
	pthread_t thread;
	atomic_bool done;
	int result;
	struct bh_err err;
};

/* run must not use cmocka's assertions. The job lasts until job_forget_all. */
struct job *job_start(int (*run)(void *argument, struct bh_err *err), void *argument);

/* Waits for it, and returns its result. */
int job_wait(struct job *job);

/* Does so too, and copies its error. */
int job_collect(struct job *job, struct bh_err *err);

/* Waits for a job that waits for a time limit, and makes time pass faster meanwhile. */
int job_outwait(struct job *job);

/* Waits for every job, and frees them. */
void job_forget_all(void);
