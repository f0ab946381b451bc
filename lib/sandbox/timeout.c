/* The time limit of a process, which the host enforces whatever the guest does. */
#include <limits.h>
#include <signal.h>
#include <utlist.h>

#include "base/clock.h"
#include "sandbox/internal.h"
#include "sandbox/writeback.h"

/*
 * Says whether the limit still applies. An init's also covers the wait for its output's reader,
 * which may never read. Needs the lock.
 */
static bool is_limited(const struct process *process)
{
	return !process->ended && process->prev && (process_is_init(process) || !process->exited);
}

/* The time of a container for commands is also that of its commands. Needs the lock. */
static void time_out(struct process *process)
{
	struct container *container = process->container;
	struct process *other;

	process->timed_out = true;
	if (process_is_init(process) && container->for_commands)
		DL_FOREACH(container->sandbox->processes, other)
			other->timed_out |= other->container == container && !other->exited;
}

/* Returns true if the time ran out, and then fixes the status before the guest has a say in it. */
static bool expires(struct process *process)
{
	struct sandbox *sandbox = process->container->sandbox;
	bh_guard(&sandbox->lock);

	while (is_limited(process)) {
		if (!bh_cond_wait(&sandbox->changed, &sandbox->lock, process->deadline_ms)) {
			time_out(process);
			return true;
		}
	}
	return false;
}

/* Returns true if the process has exited within its grace. */
static bool ends_when_asked(struct process *process)
{
	const unsigned flags = AGENT_SIGNAL_GROUP | AGENT_SIGNAL_BRIEF;
	struct bh_err ignored;

	if (process->grace_ms == 0 || process_signal(process, SIGTERM, flags, &ignored) < 0)
		return false;
	process_signal(process, SIGCONT, flags, &ignored);
	return process_wait(process, (int)bh_min(process->grace_ms, INT_MAX), NULL);
}

static void *enforce(void *argument)
{
	bh_auto(process_releasep) struct process *process = argument;
	struct container *container = process->container;
	struct sandbox *sandbox = container->sandbox;
	bool init = process_is_init(process);
	struct bh_err ignored;

	if (!expires(process) || ends_when_asked(process))
		return NULL;
	if (init)
		write_back_kill(container, process->number);
	else
		process_signal(process, SIGKILL, AGENT_SIGNAL_GROUP | AGENT_SIGNAL_BRIEF, &ignored);
	pthread_mutex_lock(&sandbox->lock);
	if (is_limited(process))
		process_conclude(process, &(struct process_exit){ PROCESS_TIMEOUT_STATUS });
	pthread_mutex_unlock(&sandbox->lock);
	if (init)
		process_signal(process, SIGKILL, AGENT_SIGNAL_ALL, &ignored);
	return NULL;
}

int timeout_start(struct process *process, uint64_t timeout_ms, struct bh_err *err)
{
	if (timeout_ms == 0)
		return 0;
	process->deadline_ms = bh_deadline_ms((int64_t)bh_min(timeout_ms, (uint64_t)INT64_MAX / 2));
	if (bh_thread_start(NULL, enforce, process_hold(process), err) == 0)
		return 0;
	process_release(process);
	return bh_err_result(err);
}
