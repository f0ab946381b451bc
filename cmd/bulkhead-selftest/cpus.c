/* Work for every vCPU at once. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/thread.h"
#include "selftest.h"

#define ADDITIONS 200000
#define LAPS 50
#define NAP_US 500
#define HARDWARE_IDS 256

struct runner {
	struct cpu_thread thread;
	void (*work)(struct cpu_thread *thread);
	pthread_barrier_t *start;
	pthread_t id;
};

/* The work is done even if the thread cannot be pinned, since others may wait for it. */
static void *run_pinned(void *argument)
{
	struct runner *runner = argument;
	struct cpu_thread *thread = &runner->thread;
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(thread->cpu, &only);
	if (sched_setaffinity(0, sizeof(only), &only) < 0)
		bh_err_set(&thread->err, errno, true, "move to vCPU %d", thread->cpu);
	pthread_barrier_wait(runner->start);
	runner->work(thread);
	return NULL;
}

static int next_cpu(const cpu_set_t *cpus, int cpu)
{
	do
		cpu = (cpu + 1) % CPU_SETSIZE;
	while (!CPU_ISSET(cpu, cpus));
	return cpu;
}

int cpus_run_on_each(unsigned per_cpu, void (*work)(struct cpu_thread *thread), void *context,
		     struct bh_err *err)
{
	bh_auto(bh_freep) struct runner *runners = NULL;
	pthread_barrier_t start;
	unsigned count;
	cpu_set_t cpus;
	int cpu = -1;

	if (sched_getaffinity(0, sizeof(cpus), &cpus) < 0)
		return bh_fail(err, errno, "list the vCPUs");
	count = CPU_COUNT(&cpus) * per_cpu;
	runners = bh_alloc(count, sizeof(*runners));
	pthread_barrier_init(&start, NULL, count);
	for (unsigned i = 0; i < count; i++) {
		cpu = next_cpu(&cpus, cpu);
		runners[i] = (struct runner){ { i, count, cpu, context }, work, &start };
		if (bh_thread_start(&runners[i].id, run_pinned, &runners[i], err) < 0)
			abort(); /* the others would wait at the barrier for ever */
	}
	for (unsigned i = 0; i < count; i++)
		pthread_join(runners[i].id, NULL);
	for (unsigned i = 0; i < count; i++) {
		if (runners[i].thread.err.code) {
			*err = runners[i].thread.err;
			return bh_err_result(err);
		}
	}
	return (int)count;
}

struct exercise {
	atomic_bool id_taken[HARDWARE_IDS];
	atomic_long sum;
	sem_t turns[CPU_SETSIZE];
	int64_t latest_ns; /* belongs to the thread whose turn it is */
};

static void check_identity(struct cpu_thread *thread, struct exercise *exercise)
{
	unsigned id = cpu_hardware_id();
	int cpu = sched_getcpu();

	if (cpu != thread->cpu)
		bh_err_set(&thread->err, EIO, false, "a thread that is bound to vCPU %d runs on %d",
			   thread->cpu, cpu);
	else if (atomic_exchange(&exercise->id_taken[id], true))
		bh_err_set(&thread->err, EIO, false, "two vCPUs have the hardware id %u", id);
}

/* A turn takes an interrupt from another vCPU, and then one from this vCPU's own timer. */
static void take_turn(struct cpu_thread *thread, struct exercise *exercise)
{
	int64_t behind_ns;

	TEMP_FAILURE_RETRY(sem_wait(&exercise->turns[thread->index]));
	behind_ns = exercise->latest_ns - bh_clock_ns(CLOCK_MONOTONIC);
	if (behind_ns > 0)
		bh_err_set(&thread->err, EIO, false, "vCPU %d's clock is %ld ns behind another's",
			   thread->cpu, (long)behind_ns);
	usleep(NAP_US);
	exercise->latest_ns = bh_clock_ns(CLOCK_MONOTONIC);
	sem_post(&exercise->turns[(thread->index + 1) % thread->count]);
}

static void exercise_one(struct cpu_thread *thread)
{
	struct exercise *exercise = thread->context;

	check_identity(thread, exercise);
	for (int i = 0; i < ADDITIONS; i++)
		exercise->sum++;
	for (int i = 0; i < LAPS; i++)
		take_turn(thread, exercise);
}

int cpus_exercise(const char *unused, struct bh_buf *reply, struct bh_err *err)
{
	bh_auto(bh_freep) struct exercise *exercise = bh_new(struct exercise);
	int count;

	for (size_t i = 0; i < bh_countof(exercise->turns); i++)
		sem_init(&exercise->turns[i], 0, i == 0);
	count = cpus_run_on_each(1, exercise_one, exercise, err);
	if (count < 0)
		return count;
	if (exercise->sum != (long)count * ADDITIONS)
		return bh_refuse(err, EIO, "%d vCPUs lost some of their atomic additions", count);
	bh_buf_printf(reply, "%d", count);
	return 0;
}
