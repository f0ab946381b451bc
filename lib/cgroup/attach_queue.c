#include "cgroup/attach_queue.h"

#include <utlist.h>

#include "base/alloc.h"
#include "base/process.h"
#include "base/thread.h"

struct intake_job {
	pthread_t thread;
	struct cgroup *cgroup;
	pid_t pid;
	int pidfd;
	int result;
	struct bh_err err;
	struct intake_job *next; /* the one before it in time, whose thread it joins */
};

static bool has_exited(int pidfd)
{
	return bh_process_await(pidfd, 0) == 0;
}

/* A process that has exited needs no cgroup, and its pid may be another's by now. */
static int add(struct cgroup *cgroup, pid_t pid, int pidfd, struct bh_err *err)
{
	if (has_exited(pidfd) || cgroup_add(cgroup, pid, err) == 0 || has_exited(pidfd))
		return 0;
	return bh_err_result(err);
}

static void *run_job(void *argument)
{
	struct intake_job *job = argument;

	if (job->next)
		pthread_join(job->next->thread, NULL);
	job->result = add(job->cgroup, job->pid, job->pidfd, &job->err);
	return NULL;
}

static bool is_queued(const struct intake *intake, pid_t pid)
{
	const struct intake_job *job;

	LL_SEARCH_SCALAR(intake->jobs, job, pid, pid);
	return job && !has_exited(job->pidfd);
}

int intake_add(struct intake *intake, struct cgroup *cgroup, pid_t pid, struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = bh_process_open(pid);
	bh_auto(bh_freep) struct intake_job *job = NULL;
	bh_guard(&intake->lock);

	if (pidfd == -ESRCH || is_queued(intake, pid))
		return 0;
	if (pidfd < 0)
		return bh_fail(err, -pidfd, "open process %d", pid);
	if (intake->closed)
		return add(cgroup, pid, pidfd, err);
	job = bh_new(struct intake_job);
	*job = (struct intake_job){
		.cgroup = cgroup, .pid = pid, .pidfd = pidfd, .next = intake->jobs
	};
	if (bh_thread_start(&job->thread, run_job, job, err) < 0)
		return bh_err_result(err);
	bh_take_fd(&pidfd);
	intake->jobs = bh_take(&job);
	return 0;
}

int intake_close(struct intake *intake, struct bh_err *err)
{
	int result = 0;
	bh_guard(&intake->lock);

	intake->closed = true;
	if (intake->jobs)
		pthread_join(intake->jobs->thread, NULL);
	while (intake->jobs) {
		bh_auto(bh_freep) struct intake_job *job = intake->jobs;

		intake->jobs = job->next;
		close(job->pidfd);
		if (job->result < 0) {
			result = job->result;
			*err = job->err;
		}
	}
	return result;
}
