/* The service of protocol/supervisor.proto: runc's commands, for one container with stand-ins. */
#include "base/alloc.h"
#include "base/message.h"
#include "enforce/audit.h"
#include "guest/client.h"
#include "oci/spec.h"
#include "protocol/supervisor.pb-c.h"
#include "sandbox/checkpoint.h"
#include "supervisor.h"

/* How often a call that waits for news asks whether its caller is still there. */
#define CALLER_CHECK_MS 2000

enum create_descriptor {
	CREATE_FD_LINK,
	CREATE_FD_PIDFD,
	CREATE_FD_COUNT,
};

static void free_process(struct runc_process *process)
{
	free(process);
}

static struct runc_process *new_process(void)
{
	static const struct runc_process_ops ops = { .free = free_process };
	struct runc_process *process = bh_new(struct runc_process);

	process->ops = &ops;
	return process;
}

/* Makes the container known to the loop, which cancels its creation if the supervisor closes. */
static int name_container(struct supervisor *supervisor,
			  const Supervisor__V1__CreateRequest *request, struct standin *standin,
			  struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Spec *spec = bh_message_copy(request->sandbox->spec);
	bh_auto(bh_freep) struct runc_process *init = new_process();
	bh_auto(state_freep) struct state *state = NULL;
	struct runc_container *container;

	if (state_open_new(request->sandbox->dir, request->sandbox->id, &state, err) < 0 ||
	    runc_container_new(supervisor->sandbox,
			       &(struct runc_container_config){ state, spec, standin, init, true },
			       &container, err) < 0)
		return bh_err_result(err);
	state = NULL;
	spec = NULL;
	init = NULL;
	supervisor_adopt(supervisor, container);
	return 0;
}

static int create(struct supervisor *supervisor, const Supervisor__V1__CreateRequest *request,
		  struct standin *standin, struct sandbox_config *sandbox, struct bh_err *err)
{
	const struct runc_create_options options = {
		.sandbox = sandbox,
		.container = { .bundle = request->bundle,
			       .options = request->options,
			       .restore = request->restore,
			       .no_new_keyring = request->no_new_keyring },
	};

	if (name_container(supervisor, request, standin, err) < 0) {
		settings_free(sandbox->settings);
		return bh_err_result(err);
	}
	return runc_container_create(supervisor->container, &options, err);
}

static int handle_create(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(standin_close) struct standin standin = STANDIN_NONE;
	const Supervisor__V1__CreateRequest *request = message;
	struct supervisor *supervisor = ttrpc_context(call);
	struct bh_fds *fds = ttrpc_fds(call);
	struct sandbox_config sandbox;
	int result;

	if (fds->count < CREATE_FD_COUNT)
		return bh_fail(err, EMFILE, "receive the stand-in's descriptors in the supervisor");
	standin.pid = request->standin_pid;
	standin.joined_output = request->joined_output;
	standin.link_fd = bh_take_fd(&fds->fd[CREATE_FD_LINK]);
	standin.pidfd = bh_take_fd(&fds->fd[CREATE_FD_PIDFD]);
	if (supervisor_claim(supervisor, request->sandbox, -1, &sandbox, err) < 0)
		return bh_err_result(err);
	result = create(supervisor, request, &standin, &sandbox, err);
	if (result < 0)
		supervisor_close(supervisor);
	else
		supervisor_settle(supervisor, request->detach);
	return result;
}

static int handle_start(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	struct runc_container *container = supervisor_await_container(ttrpc_context(call), err);

	return container ? runc_container_start(container, err) : bh_err_result(err);
}

static int handle_pause(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	struct runc_container *container = supervisor_await_container(ttrpc_context(call), err);

	return container ? runc_container_pause(container, err) : bh_err_result(err);
}

static int handle_resume(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	struct runc_container *container = supervisor_await_container(ttrpc_context(call), err);

	return container ? runc_container_resume(container, err) : bh_err_result(err);
}

static int handle_kill(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	struct runc_container *container = supervisor_await_container(ttrpc_context(call), err);
	const Supervisor__V1__KillRequest *request = message;

	if (!container)
		return bh_err_result(err);
	return process_signal(container->init->process, (int)request->signal,
			      request->all ? AGENT_SIGNAL_ALL : 0, err);
}

/* Returns the pid of a live process's stand-in, or 0. */
static pid_t live_pid(const struct process *process)
{
	struct runc_process *adapted = runc_process_of(process);

	return adapted ? runc_process_live_pid(adapted) : 0;
}

static int handle_kill_group(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	struct runc_container *container = supervisor_await_container(ttrpc_context(call), err);
	bh_auto(process_list_free) struct process_list execs = { 0 };
	const Supervisor__V1__KillGroupRequest *request = message;

	if (!container)
		return bh_err_result(err);
	execs = process_list_execs(container->core);
	for (size_t i = 0; i < execs.count; i++)
		if (live_pid(execs.items[i]) == request->standin_pid)
			return process_signal(execs.items[i], (int)request->signal,
					      AGENT_SIGNAL_GROUP, err);
	return container_refuse_gone(err);
}

static int handle_exec(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	struct runc_container *container = supervisor_await_container(ttrpc_context(call), err);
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
	process = new_process();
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

static void add_standin(Supervisor__V1__ProcessList *list, const struct process *process)
{
	pid_t pid = live_pid(process);

	if (pid)
		list->standin_pids[list->n_standin_pids++] = pid;
}

static int handle_processes(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	struct runc_container *container = supervisor_await_container(ttrpc_context(call), err);
	Supervisor__V1__ProcessList reply = SUPERVISOR__V1__PROCESS_LIST__INIT;
	bh_auto(process_list_free) struct process_list execs = { 0 };
	bh_auto(bh_message_freep) Agent__ProcessList *list = NULL;
	bh_auto(bh_freep) pid_t *pids = NULL;

	if (!container || container_ps(container->core, &list, err) < 0)
		return bh_err_result(err);
	execs = process_list_execs(container->core);
	reply.standin_pids = pids = bh_alloc(1 + execs.count, sizeof(pid_t));
	add_standin(&reply, container->init->process);
	for (size_t i = 0; i < execs.count; i++)
		add_standin(&reply, execs.items[i]);
	reply.n_in_guest = list->n_processes;
	reply.in_guest = list->processes;
	return ttrpc_reply(call, &reply);
}

static int handle_update(struct ttrpc_call *call, const void *changes, struct bh_err *err)
{
	struct runc_container *container = supervisor_await_container(ttrpc_context(call), err);

	if (!container || oci_resources_check(changes, err) < 0)
		return bh_err_result(err);
	return container_update(container->core, changes, err);
}

static int handle_stats(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	struct runc_container *container = supervisor_await_container(ttrpc_context(call), err);
	bh_auto(bh_message_freep) Agent__ContainerStats *stats = NULL;

	if (!container || container_stats(container->core, &stats, err) < 0)
		return bh_err_result(err);
	return ttrpc_reply(call, stats);
}

static int handle_await_oom(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	struct runc_container *container = supervisor_await_container(ttrpc_context(call), err);
	Supervisor__V1__OomKills kills = *(const Supervisor__V1__OomKills *)message;

	if (!container)
		return bh_err_result(err);
	while (!container_await_oom(container->core, &kills.count, CALLER_CHECK_MS) &&
	       !ttrpc_is_abandoned(call))
		continue;
	return ttrpc_reply(call, &kills);
}

static int handle_await_violations(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	struct runc_container *container = supervisor_await_container(ttrpc_context(call), err);
	bh_auto(bh_message_freep) Supervisor__V1__Violations *batch = NULL;
	const Supervisor__V1__Violations *seen = message;
	struct audit *audit;

	if (!container)
		return bh_err_result(err);
	audit = sandbox_audit(container->sandbox);
	while (audit && !batch && !ttrpc_is_abandoned(call))
		batch = audit_await_violations(audit, seen->count, CALLER_CHECK_MS);
	return ttrpc_reply(call, batch ?: seen);
}

static int handle_checkpoint(struct ttrpc_call *call, const void *options, struct bh_err *err)
{
	struct runc_container *container = supervisor_await_container(ttrpc_context(call), err);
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
			{ "Create", handle_create },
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
