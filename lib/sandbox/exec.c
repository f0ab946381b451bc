/* Running a further process in a container. */
#include <limits.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/message.h"
#include "sandbox/internal.h"

/* How long the guest gets to start a process, however short its timeout is. */
#define LAUNCH_MIN_MS 5000

static int check_cgroup(const char *path, struct bh_err *err)
{
	bh_auto(bh_freep) char *enclosed = bh_format("/%s/", path ?: "");

	if (strstr(enclosed, "/../"))
		return bh_refuse(err, EINVAL, "%s is not a sub cgroup path", path);
	return 0;
}

/* Counts the exec as in flight, so that a delete waits for its outcome. */
static int begin(struct process *process, const struct exec_config *config, struct bh_err *err)
{
	struct container *container = process->container;
	struct sandbox *sandbox = container->sandbox;
	bh_guard(&sandbox->lock);

	while (sandbox->saving.busy)
		pthread_cond_wait(&sandbox->changed, &sandbox->lock);
	if (sandbox->failure.reason == BH_REASON_PAUSED)
		return bh_refuse_because(err, BH_REASON_PAUSED, EBUSY,
					 "the sandbox has just been paused");
	if (container_check_exec(container->status, config->ignore_paused, err) < 0)
		return bh_err_result(err);
	if (process->ended || process->exited)
		return container_refuse_gone(err);
	if (process->launching || process->started)
		return bh_refuse(err, EBUSY, "the process has been started already");
	process->builtin = config->options && config->options->builtin != AGENT__BUILTIN__NONE;
	process->launching = true;
	container->execs_in_flight++;
	return 0;
}

/* Returns true if the owner has ended the process meanwhile. */
static bool finish(struct process *process, bool started)
{
	struct container *container = process->container;
	bh_guard(&container->sandbox->lock);

	process->in_guest = process->started = started;
	process->launching = false;
	container->execs_in_flight--;
	pthread_cond_broadcast(&container->sandbox->changed);
	return process->ended;
}

/* Does what process_end could not do while the exec was in flight. */
static void take_back(struct process *process, bool started)
{
	struct bh_err ignored; /* it counts as killed in any case */

	if (started)
		agent_signal(process->container->sandbox->agent, process->number, SIGKILL,
			     AGENT_SIGNAL_BRIEF, &ignored);
	else
		streams_abandon(process);
}

/* Without a timeout there is no limit, since an exec in a paused container waits for the resume. */
static int launch_limit_ms(uint64_t timeout_ms)
{
	return timeout_ms ? (int)bh_min(bh_max(timeout_ms, LAUNCH_MIN_MS), INT_MAX) : 0;
}

/* The start of a container for commands names its user by number, as that of any container does. */
static void audit_launch(struct process *process, const Oci__Process *spec,
			 const Agent__ProcessOptions *options)
{
	struct container *container = process->container;
	bool starts =
		container->for_commands && !atomic_flag_test_and_set(&container->has_had_exec);
	struct audit_event event = { starts ? AUDIT_START : AUDIT_EXEC, container->id,
				     process->number, spec };

	if (options && !(starts && spec->user->has_uid))
		event.user = options->user;
	audit_record(sandbox_audit(container->sandbox), &event);
}

/* Returns 1 if the guest has not said in time whether the process runs. */
static int run(struct process *process, const struct exec_config *config, struct bh_err *err)
{
	struct container *container = process->container;
	struct sandbox *sandbox = container->sandbox;
	bh_auto(bh_message_freep) Oci__Process *admitted =
		enforcer_admit_process(sandbox->enforcer, config->spec);
	Agent__ExecRequest request = AGENT__EXEC_REQUEST__INIT;
	int result;

	clock_sync_catch_up(sandbox->clock);
	if (sandbox_sync_network(sandbox, container, err) < 0)
		return bh_err_result(err);
	request.container = container->number;
	request.process = process->number;
	request.spec = admitted;
	request.stdio = &process->stdio;
	request.options = (Agent__ProcessOptions *)config->options;
	request.cgroup = (char *)config->cgroup;
	audit_launch(process, admitted, config->options);
	result = agent_exec(sandbox->agent, &request, launch_limit_ms(config->timeout_ms), err);
	if (result == 0 || result == -ETIMEDOUT)
		return result == -ETIMEDOUT;
	err->reason = err->reason ?: BH_REASON_LAUNCH_FAILED;
	return bh_err_result(err);
}

int process_exec(struct process *process, const struct exec_config *config, struct bh_err *err)
{
	int result;

	if (check_cgroup(config->cgroup, err) < 0 || begin(process, config, err) < 0)
		return bh_err_result(err);
	result = run(process, config, err);
	if (finish(process, result >= 0)) {
		take_back(process, result >= 0);
		return container_refuse_gone(err);
	}
	process->grace_ms = config->grace_ms;
	return result < 0 ? result : timeout_start(process, result ? 1 : config->timeout_ms, err);
}
