#include "cgroup/intake.h"

#include "base/alloc.h"
#include "base/thread.h"

struct intake_job {
	pthread_t thread;
	struct cgroup *cgroup;
	pid_t pid;
	int result;
	struct bh_err err;
	struct intake_job *next;
};

static void *run_job(void *argument)
{
	struct intake_job *job = argument;

	job->result = cgroup_add(job->cgroup, job->pid, &job->err);
	return NULL;
}

int intake_add(struct intake *intake, struct cgroup *cgroup, pid_t pid, struct bh_err *err)
{
	bh_auto(bh_freep) struct intake_job *job = NULL;
	bh_guard(&intake->lock);

	if (intake->closed)
		return cgroup_add(cgroup, pid, err);
	job = bh_new(struct intake_job);
	*job = (struct intake_job){ .cgroup = cgroup, .pid = pid, .next = intake->jobs };
	if (bh_thread_start(&job->thread, run_job, job, err) < 0)
		return bh_err_result(err);
	intake->jobs = bh_take(&job);
	return 0;
}

int intake_close(struct intake *intake, struct bh_err *err)
{
	int result = 0;
	bh_guard(&intake->lock);

	intake->closed = true;
	while (intake->jobs) {
		bh_auto(bh_freep) struct intake_job *job = intake->jobs;

		intake->jobs = job->next;
		pthread_join(job->thread, NULL);
		if (job->result < 0) {
			result = job->result;
			*err = job->err;
		}
	}
	return result;
}
