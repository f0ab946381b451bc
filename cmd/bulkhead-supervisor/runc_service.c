/* The supervisor's answers to the CLI. Only the owner of the container's folder can reach them. */
#include "base/message.h"
#include "enforce/audit.h"
#include "oci/spec.h"
#include "sandbox/checkpoint.h"
#include "supervisor/client.h"

/* How often a call that waits for news asks whether its caller is still there. */
#define CALLER_CHECK_MS 2000

static int handle_start(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	return container_start(ttrpc_context(call), err);
}

static int handle_pause(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	return container_pause(ttrpc_context(call), err);
}

static int handle_resume(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	return container_resume(ttrpc_context(call), err);
}

static int handle_kill(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Supervisor__V1__KillRequest *request = message;

	return container_signal(ttrpc_context(call), (int)request->signal, request->all, err);
}

static int handle_kill_group(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Supervisor__V1__KillGroupRequest *request = message;

	return container_signal_group(ttrpc_context(call), request->standin_pid,
				      (int)request->signal, err);
}

static int handle_exec(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Supervisor__V1__ExecRequest *request = message;
	struct standin standin = STANDIN_NONE;
	const struct exec_config config = {
		.process = request->process,
		.standin = &standin,
		.cgroup = request->cgroup,
		.ignore_paused = request->ignore_paused,
	};
	uint32_t number;

	if (ttrpc_fds(call)->count != 1)
		return bh_fail(err, EMFILE, "receive the stand-in's link in the supervisor");
	if (oci_process_check(request->process, err) < 0)
		return bh_err_result(err);
	standin.pid = request->standin_pid;
	standin.joined_output = request->joined_output;
	standin.link_fd = bh_take_fd(&ttrpc_fds(call)->fd[0]);
	return container_exec(ttrpc_context(call), &config, &number, err);
}

static int handle_processes(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	Supervisor__V1__ProcessList reply = SUPERVISOR__V1__PROCESS_LIST__INIT;
	bh_auto(bh_message_freep) Agent__ProcessList *list = NULL;
	bh_auto(bh_freep) pid_t *pids = NULL;

	if (container_processes(ttrpc_context(call), &list, err) < 0)
		return bh_err_result(err);
	reply.n_standin_pids = container_standins(ttrpc_context(call), &pids);
	reply.standin_pids = pids;
	reply.n_in_guest = list->n_processes;
	reply.in_guest = list->processes;
	return ttrpc_reply(call, &reply);
}

static int handle_update(struct ttrpc_call *call, const void *changes, struct bh_err *err)
{
	if (oci_resources_check(changes, err) < 0)
		return bh_err_result(err);
	return container_update(ttrpc_context(call), changes, err);
}

static int handle_stats(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__ContainerStats *stats = NULL;

	if (container_stats(ttrpc_context(call), &stats, err) < 0)
		return bh_err_result(err);
	return ttrpc_reply(call, stats);
}

static int handle_await_oom(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	Supervisor__V1__OomKills kills = *(const Supervisor__V1__OomKills *)message;

	while (!container_await_oom(ttrpc_context(call), &kills.count, CALLER_CHECK_MS) &&
	       !ttrpc_is_abandoned(call))
		continue;
	return ttrpc_reply(call, &kills);
}

static int handle_await_violations(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	struct audit *audit = container_audit(ttrpc_context(call));
	const Supervisor__V1__Violations *seen = message;
	bh_auto(bh_message_freep) Supervisor__V1__Violations *batch = NULL;

	while (audit && !batch && !ttrpc_is_abandoned(call))
		batch = audit_await_violations(audit, seen->count, CALLER_CHECK_MS);
	return ttrpc_reply(call, batch ?: seen);
}

static int handle_checkpoint(struct ttrpc_call *call, const void *options, struct bh_err *err)
{
	const struct bh_fds *fds = ttrpc_fds(call);

	return container_checkpoint(ttrpc_context(call), options, fds->count ? fds->fd[0] : -1,
				    err);
}

const struct ttrpc_service supervisor_service = {
	.descriptor = &supervisor__v1__supervisor__descriptor,
	.threaded = true,
	.methods =
		(const struct ttrpc_method[]){
			{ "Start", handle_start },
			{ "Kill", handle_kill },
			{ "Pause", handle_pause },
			{ "Resume", handle_resume },
			{ "Exec", handle_exec },
			{ "KillGroup", handle_kill_group },
			{ "Processes", handle_processes },
			{ "Update", handle_update },
			{ "Stats", handle_stats },
			{ "AwaitOom", handle_await_oom },
			{ "AwaitViolations", handle_await_violations },
			{ "Checkpoint", handle_checkpoint },
			{ 0 },
		},
};
