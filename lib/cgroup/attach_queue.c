#include "cgroup/attach_queue.h"

#include <utlist.h>

#include "base/alloc.h"
#include "base/process.h"
#include "base/thread.h"

struct attach_queue_job {
	pthread_t thread;
	struct cgroup *cgroup;
	pid_t pid;
	int pidfd;
	int result;
	struct bh_err err;
	struct attach_queue_job *next; /* the one before it in time, whose thread it joins */
};

static bool has_exited(int pidfd)
{
	return bh_process_await(pidfd, 0) == 0;
}

/* Adds a process unless it has exited, in which case its pid may be another's by now. */
static int add(struct cgroup *cgroup, pid_t pid, int pidfd, struct bh_err *err)
{
	if (has_exited(pidfd) || cgroup_add(cgroup, pid, err) == 0 || has_exited(pidfd))
		return 0;
	return bh_err_result(err);
}

static void *run_job(void *argument)
{
	struct attach_queue_job *job = argument;

	if (job->next)
		pthread_join(job->next->thread, NULL);
	job->result = add(job->cgroup, job->pid, job->pidfd, &job->err);
	return NULL;
}

static bool is_queued(const struct attach_queue *queue, pid_t pid)
{
	const struct attach_queue_job *job;

	LL_SEARCH_SCALAR(queue->jobs, job, pid, pid);
	return job && !has_exited(job->pidfd);
}

int attach_queue_add(struct attach_queue *queue, struct cgroup *cgroup, pid_t pid,
		     struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = bh_process_open(pid);
	bh_auto(bh_freep) struct attach_queue_job *job = NULL;
	bh_guard(&queue->lock);

	if (pidfd == -ESRCH || is_queued(queue, pid))
		return 0;
	if (pidfd < 0)
		return bh_fail(err, -pidfd, "open process %d", pid);
	if (queue->closed)
		return add(cgroup, pid, pidfd, err);
	job = bh_new(struct attach_queue_job);
	*job = (struct attach_queue_job){
		.cgroup = cgroup, .pid = pid, .pidfd = pidfd, .next = queue->jobs
	};
	if (bh_thread_start(&job->thread, run_job, job, err) < 0)
		return bh_err_result(err);
	bh_take_fd(&pidfd);
	queue->jobs = bh_take(&job);
	return 0;
}

int attach_queue_close(struct attach_queue *queue, struct bh_err *err)
{
	int result = 0;
	bh_guard(&queue->lock);

	queue->closed = true;
	if (queue->jobs)
		pthread_join(queue->jobs->thread, NULL);
	while (queue->jobs) {
		bh_auto(bh_freep) struct attach_queue_job *job = queue->jobs;

		queue->jobs = job->next;
		close(job->pidfd);
		if (job->result < 0) {
			result = job->result;
			*err = job->err;
		}
	}
	return result;
}
