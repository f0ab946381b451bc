/* Running a further process in a container. */
#include "base/message.h"
#include "sandbox/internal.h"

/* Counts the exec as in flight, so that a delete waits for its outcome. */
static int begin(struct process *process, bool ignore_paused, struct bh_err *err)
{
	struct container *container = process->container;
	bh_guard(&container->sandbox->lock);

	if (container_check_exec(container->status, ignore_paused, err) < 0)
		return bh_err_result(err);
	container->execs_in_flight++;
	return 0;
}

static void finish(struct process *process, bool started)
{
	struct container *container = process->container;
	bh_guard(&container->sandbox->lock);

	process->in_guest = process->started = started;
	container->execs_in_flight--;
	pthread_cond_broadcast(&container->sandbox->changed);
}

static int run(struct process *process, const struct exec_config *config, struct bh_err *err)
{
	struct container *container = process->container;
	struct sandbox *sandbox = container->sandbox;
	bh_auto(bh_message_freep) Oci__Process *admitted =
		enforcer_admit_process(sandbox->enforcer, config->spec);
	Agent__ExecRequest request = AGENT__EXEC_REQUEST__INIT;

	clock_sync_catch_up(sandbox->clock);
	if (sandbox_sync_network(sandbox, err) < 0)
		return bh_err_result(err);
	request.container = container->number;
	request.process = process->number;
	request.spec = admitted;
	request.stdio = &process->stdio;
	request.options = (Agent__ProcessOptions *)config->options;
	request.cgroup = (char *)config->cgroup;
	audit_record(
		sandbox_audit(sandbox),
		&(struct audit_event){ AUDIT_EXEC, container->id, process->number, admitted,
				       .user = config->options ? config->options->user : NULL });
	if (agent_exec(sandbox->agent, &request, err) == 0)
		return 0;
	err->reason = err->reason ?: BH_REASON_LAUNCH_FAILED;
	return bh_err_result(err);
}

int process_exec(struct process *process, const struct exec_config *config, struct bh_err *err)
{
	int result;

	if (begin(process, config->ignore_paused, err) < 0)
		return bh_err_result(err);
	result = run(process, config, err);
	finish(process, result == 0);
	return result ?: timeout_start(process, config->timeout_ms, err);
}
