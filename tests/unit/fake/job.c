#include "fake/job.h"

#include "base/alloc.h"
#include "base/thread.h"
#include "fake/guest.h"

#define STEP_MS 500
#define REAL_STEP_US 10000

struct entry {
	struct job job;
	bool joined;
	struct entry *next;
};

static struct entry *entries;

static void *run_job(void *argument)
{
	struct job *job = argument;

	job->result = job->run(job->argument, &job->err);
	job->done = true;
	return NULL;
}

struct job *job_start(int (*run)(void *argument, struct bh_err *err), void *argument)
{
	struct entry *entry = bh_new(struct entry);
	struct bh_err err;

	entry->job.run = run;
	entry->job.argument = argument;
	entry->next = entries;
	entries = entry;
	if (bh_thread_start(&entry->job.thread, run_job, &entry->job, &err) < 0)
		abort();
	return &entry->job;
}

int job_wait(struct job *job)
{
	struct entry *entry = bh_container_of(job, struct entry, job);

	if (!entry->joined)
		pthread_join(job->thread, NULL);
	entry->joined = true;
	return job->result;
}

int job_collect(struct job *job, struct bh_err *err)
{
	int result = job_wait(job);

	*err = job->err;
	return result;
}

int job_outwait(struct job *job)
{
	for (usleep(REAL_STEP_US); !job->done; usleep(REAL_STEP_US))
		fake_skip_time(STEP_MS);
	return job_wait(job);
}

void job_forget_all(void)
{
	while (entries) {
		struct entry *entry = entries;

		job_wait(&entry->job);
		entries = entry->next;
		free(entry);
	}
}
