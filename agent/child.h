/* Reaping, and the jobs that agent.h declares. */
#pragma once

#include "agent/agent.h"

int children_start(struct bh_err *err);

/*
 * Receives a job's outcome. reply is NULL if it failed or gave none, and err is NULL if it
 * succeeded.
 */
typedef void job_done_fn(void *context, const void *reply, const struct bh_err *err);

/* Starts a job. Unless this fails, the loop calls done later. */
int job_start(const struct agent_job *job, job_done_fn *done, void *context, struct bh_err *err);
