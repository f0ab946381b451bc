/* The service of protocol/supervisor.proto: runc's commands, for a member (members.h). */
#include "base/alloc.h"
#include "guest/client.h"
#include "notify.h"
#include "oci/spec.h"
#include "protocol/supervisor.pb-c.h"
#include "runc/observe.h"
#include "sandbox/checkpoint.h"
#include "supervisor.h"

static int handle_start(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container =
		member_await(ttrpc_context(call), err);

	return container ? runc_container_start(container, err) : bh_err_result(err);
}

static int handle_pause(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container =
		member_await(ttrpc_context(call), err);

	return container ? runc_container_pause(container, err) : bh_err_result(err);
}

static int handle_resume(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container =
		member_await(ttrpc_context(call), err);

	return container ? runc_container_resume(container, err) : bh_err_result(err);
}

static int handle_kill(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container =
		member_await(ttrpc_context(call), err);
	const Supervisor__V1__KillRequest *request = message;

	if (!container)
		return bh_err_result(err);
	return process_signal(container->init->process, (int)request->signal,
			      request->all ? AGENT_SIGNAL_ALL : 0, err);
}

static int handle_kill_group(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container =
		member_await(ttrpc_context(call), err);
	bh_auto(process_list_free) struct process_list execs = { 0 };
	const Supervisor__V1__KillGroupRequest *request = message;

	if (!container)
		return bh_err_result(err);
	execs = process_list_execs(container->core);
	for (size_t i = 0; i < execs.count; i++)
		if (runc_process_live_pid(execs.items[i]) == request->standin_pid)
			return process_signal(execs.items[i], (int)request->signal,
					      AGENT_SIGNAL_GROUP, err);
	return container_refuse_gone(err);
}

static int handle_exec(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container =
		member_await(ttrpc_context(call), err);
	bh_auto(standin_close) struct standin standin = STANDIN_NONE;
	bh_auto(process_releasep) struct process *held = NULL;
	const Supervisor__V1__ExecRequest *request = message;
	const struct exec_config config = { request->process, request->cgroup,
					    request->ignore_paused, .options = request->options };
	struct runc_process *process;

	if (!container || oci_process_check(request->process, err) < 0)
		return bh_err_result(err);
	if (ttrpc_fds(call)->count != 1)
		return bh_fail(err, EMFILE, "receive the stand-in's link in the supervisor");
	standin.pid = request->standin_pid;
	standin.joined_output = request->joined_output;
	standin.link_fd = bh_take_fd(&ttrpc_fds(call)->fd[0]);
	process = runc_process_alloc();
	if (runc_process_new(process, container, NULL, err) < 0) {
		free(process);
		return bh_err_result(err);
	}
	held = process->process;
	if (runc_process_exec(process, &config, &standin, err) == 0)
		return 0;
	process_remove(held);
	return bh_err_result(err);
}

static int handle_update(struct ttrpc_call *call, const void *changes, struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container =
		member_await(ttrpc_context(call), err);

	if (!container || oci_resources_check(changes, err) < 0)
		return bh_err_result(err);
	return container_update(container->core, changes, err);
}

static int handle_processes(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container =
		member_await(ttrpc_context(call), err);

	return container ? observe_processes(call, container, request, err) : bh_err_result(err);
}

static int handle_stats(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container =
		member_await(ttrpc_context(call), err);

	return container ? observe_stats(call, container, request, err) : bh_err_result(err);
}

static int handle_await_oom(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container =
		member_await(ttrpc_context(call), err);

	return container ? observe_await_oom(call, container, request, err) : bh_err_result(err);
}

static int handle_await_violations(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container =
		member_await(ttrpc_context(call), err);

	return container ? observe_await_violations(call, container, request, err)
			 : bh_err_result(err);
}

static int handle_await_ready(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	struct member *member = ttrpc_context(call);
	bh_auto(member_releasep) struct runc_container *container = member_await(member, err);

	return container ? notify_await_ready(member->notify_fd, container->standin_pidfd, err)
			 : bh_err_result(err);
}

static int handle_checkpoint(struct ttrpc_call *call, const void *options, struct bh_err *err)
{
	bh_auto(member_releasep) struct runc_container *container =
		member_await(ttrpc_context(call), err);
	const struct bh_fds *fds = ttrpc_fds(call);

	if (!container)
		return bh_err_result(err);
	return container_checkpoint(container->core, options, fds->count ? fds->fd[0] : -1, err);
}

const struct ttrpc_service runc_service = {
	.descriptor = &supervisor__v1__supervisor__descriptor,
	.threaded = true,
	.methods =
		(const struct ttrpc_method[]){
			{ "Create", members_handle_create },
			{ "Join", members_handle_join },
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
			{ "AwaitReady", handle_await_ready },
			{ "Checkpoint", handle_checkpoint },
			{ 0 },
		},
};
