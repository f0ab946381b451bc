/* Reaping, and the jobs that agent.h declares. */
#pragma once

#include "agent/agent.h"

int children_start(struct bh_err *err);

/* reply is NULL after a failure or if the job gave none, and err is NULL after a success. */
typedef void job_done_fn(void *context, const void *reply, const struct bh_err *err);

/* done is called later, from the loop, unless this fails. */
int job_start(const struct agent_job *job, job_done_fn *done, void *context, struct bh_err *err);
