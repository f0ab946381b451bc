/* The service of protocol/sandbox.proto. */
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/message.h"
#include "expiry.h"
#include "guest/client.h"
#include "oci/spec.h"
#include "policy/file.h"
#include "sandbox/disk.h"
#include "sandbox/snapshot.h"
#include "saving.h"
#include "visits.h"

/* How often a call that waits for an exit asks whether its caller is still there. */
#define CALLER_CHECK_MS 2000

static struct sandbox *sandbox_of(struct ttrpc_call *call)
{
	return ((struct supervisor *)ttrpc_context(call))->sandbox;
}

static int handle_start(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	struct supervisor *supervisor = ttrpc_context(call);
	const Sandbox__V1__Config *request = message;
	struct bh_fds *fds = ttrpc_fds(call);
	struct sandbox_config config;

	if (supervisor_claim(supervisor, request, fds->count ? fds->fd[0] : -1, &config, err) < 0)
		return bh_err_result(err);
	if (request->temporary && fds->count > 1)
		supervisor->temporary_lock_fd = bh_take_fd(&fds->fd[1]);
	if (oci_spec_check(request->spec, err) < 0)
		settings_free(config.settings);
	else if (sandbox_prepare(supervisor->sandbox, &config, err) == 0 &&
		 sandbox_start(supervisor->sandbox, err) == 0)
		return 0;
	supervisor_close(supervisor);
	return bh_err_result(err);
}

static int handle_detach(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	if (sandbox_await_ready(sandbox_of(call), err) < 0)
		return bh_err_result(err);
	supervisor_settle(ttrpc_context(call), true);
	return 0;
}

static int handle_stop(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	sandbox_stop(sandbox_of(call));
	supervisor_close(ttrpc_context(call));
	return 0;
}

static int handle_discard(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	sandbox_abandon_disk(sandbox_of(call));
	return handle_stop(call, NULL, err);
}

static Sandbox__V1__ContainerInfo *describe(struct container *container)
{
	bh_auto(process_list_free) struct process_list execs = process_list_execs(container);
	Sandbox__V1__ContainerInfo *info = bh_message_new(&sandbox__v1__container_info__descriptor);

	info->id = bh_strdup(container_id(container));
	info->status = bh_strdup(container_status_name(container_status(container)));
	info->init = container_number(container);
	info->execs = bh_alloc(execs.count + 1, sizeof(uint32_t));
	for (; info->n_execs < execs.count; info->n_execs++)
		info->execs[info->n_execs] = process_number(execs.items[info->n_execs]);
	info->detached_execs = bh_alloc(execs.count + 1, sizeof(void *));
	for (size_t i = 0; i < execs.count; i++) {
		Sandbox__V1__DetachedExec *exec = process_describe_detached(execs.items[i]);

		if (exec)
			info->detached_execs[info->n_detached_execs++] = exec;
	}
	return info;
}

static int handle_describe(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	bh_auto(bh_message_freep) Sandbox__V1__Description *reply =
		bh_message_new(&sandbox__v1__description__descriptor);
	struct sandbox *sandbox = sandbox_of(call);
	struct container *container;

	if (sandbox_await_ready(sandbox, err) < 0)
		return bh_err_result(err);
	reply->engine = bh_strdup(vm_engine_name(sandbox_engine(sandbox)));
	for (uint32_t number = 0; (container = container_next(sandbox, number));) {
		number = container_number(container);
		reply->containers =
			bh_realloc(reply->containers, reply->n_containers + 1, sizeof(void *));
		reply->containers[reply->n_containers++] = describe(container);
		container_release(container);
	}
	return ttrpc_reply(call, reply);
}

static int handle_set_disk(struct ttrpc_call *call, const void *layers, struct bh_err *err)
{
	struct sandbox *sandbox = sandbox_of(call);

	return sandbox_await_ready(sandbox, err) ?: sandbox_set_disk(sandbox, layers, err);
}

static int handle_measure_disk(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	bh_auto(bh_message_freep) Disk__Usage *usage = NULL;

	return sandbox_measure_disk(sandbox_of(call), &usage, err) ?: ttrpc_reply(call, usage);
}

static int handle_set_egress(struct ttrpc_call *call, const void *rules, struct bh_err *err)
{
	return policy_file_check(rules, POLICY__ROLE__COMMAND_LINE, NULL, err)
		       ?: sandbox_set_egress(sandbox_of(call), rules, err);
}

static int handle_publish(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Sandbox__V1__PublishRequest *request = message;

	return sandbox_publish(sandbox_of(call), request->ports, err);
}

static int handle_dial_envd(struct ttrpc_call *call, const void *unused, struct bh_err *err)
{
	bh_auto(bh_closep) int lease_fd = supervisor_take_lease(call, err);
	bh_auto(bh_closep) int fd = lease_fd < 0 ? -1 : sandbox_dial_envd(sandbox_of(call), err);
	ssize_t sent;

	if (fd < 0)
		return bh_err_result(err);
	sent = bh_send(lease_fd, "", 1, &(struct bh_fds){ 1, { fd } }, MSG_DONTWAIT);
	return sent < 0 ? bh_fail(err, (int)-sent, "send the connection") : 0;
}

/* Without stdio, the process is a detached one. */
static int send_streams(struct process *process, const struct process_stdio *stdio, int lease_fd,
			struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds streams = { 0 };
	ssize_t sent;

	if ((stdio ? process_open_streams(process, stdio, &streams, err)
		   : process_attach(process, &streams, err)) < 0)
		return bh_err_result(err);
	sent = bh_send(lease_fd, "", 1, &streams, MSG_DONTWAIT);
	return sent < 0 ? bh_fail(err, (int)-sent, "send the process's streams") : 0;
}

static void reply_with_number(struct ttrpc_call *call, const struct process *process)
{
	Sandbox__V1__ProcessRef reply = SANDBOX__V1__PROCESS_REF__INIT;

	reply.number = process_number(process);
	ttrpc_reply(call, &reply);
}

static char *copy_dir(struct supervisor *supervisor)
{
	bh_guard(&supervisor->lock);

	return bh_strdup(supervisor->dir);
}

static int create(struct supervisor *supervisor, const Sandbox__V1__CreateRequest *request,
		  struct process *init, int lease_fd, struct bh_err *err)
{
	const struct process_stdio stdio = { request->spec->process->terminal,
					     request->joined_output };
	struct container *container = process_container(init);
	bh_auto(bh_freep) char *dir = copy_dir(supervisor);
	const struct container_config config = { request->bundle,
						 dir,
						 .options = request->options,
						 .root_on_disk = request->root_on_disk,
						 .lower = request->lower,
						 .setup = request->setup,
						 .rootless = request->rootless,
						 .journal = request->journal,
						 .shell_statuses = true };

	if (container_prepare(container, &config, err) < 0 ||
	    send_streams(init, &stdio, lease_fd, err) < 0)
		return bh_err_result(err);
	return container_create(container, err);
}

/* The thread stays until the init exits, so that the audit log gets its status then. */
static int handle_create(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Sandbox__V1__CreateRequest *request = message;
	bh_auto(bh_closep) int lease_fd = supervisor_take_lease(call, err);
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	bh_auto(process_releasep) struct process *init = NULL;

	if (lease_fd < 0 || oci_check_id(request->id, err) < 0 ||
	    oci_spec_check(request->spec, err) < 0)
		return bh_err_result(err);
	spec = bh_message_copy(request->spec);
	if (container_new(sandbox_of(call), request->id, spec, NULL, &init, err) < 0)
		return bh_err_result(err);
	spec = NULL;
	if (create(ttrpc_context(call), request, init, lease_fd, err) < 0) {
		container_delete(process_container(init));
		process_end(init);
		return bh_err_result(err);
	}
	reply_with_number(call, init);
	process_wait(init, BH_FOREVER, NULL);
	process_end(init);
	if (request->essential)
		handle_stop(call, NULL, err);
	return TTRPC_LATER;
}

/* The thread stays as that of the container's Create did. */
static int handle_wake(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(container_releasep) struct container *container = NULL;
	bh_auto(process_releasep) struct process *init = NULL;
	const Sandbox__V1__ContainerRef *request = message;
	const Sandbox__V1__Empty reply = SANDBOX__V1__EMPTY__INIT;

	if (container_find(sandbox_of(call), request->id, &container, err) < 0)
		return bh_err_result(err);
	init = process_find(sandbox_of(call), container_number(container));
	if (!init || saving_wake(call, err) < 0)
		return init ? bh_err_result(err) : container_refuse_gone(err);
	ttrpc_reply(call, &reply);
	process_wait(init, BH_FOREVER, NULL);
	process_end(init);
	handle_stop(call, NULL, err);
	return TTRPC_LATER;
}

static int act_on_container(struct ttrpc_call *call, const Sandbox__V1__ContainerRef *request,
			    int (*act)(struct container *container, struct bh_err *err),
			    struct bh_err *err)
{
	bh_auto(container_releasep) struct container *container = NULL;

	if (container_find(sandbox_of(call), request->id, &container, err) < 0)
		return bh_err_result(err);
	return act(container, err);
}

static int handle_start_container(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return act_on_container(call, request, container_start, err);
}

static int handle_pause(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return act_on_container(call, request, container_pause, err);
}

static int handle_resume(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return act_on_container(call, request, container_resume, err);
}

static int handle_delete(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(container_releasep) struct container *container = NULL;
	const Sandbox__V1__ContainerRef *request = message;

	if (container_find(sandbox_of(call), request->id, &container, err) < 0)
		return bh_err_result(err);
	container_delete(container);
	return 0;
}

static int handle_update(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(container_releasep) struct container *container = NULL;
	const Sandbox__V1__UpdateRequest *request = message;

	if (container_find(sandbox_of(call), request->id, &container, err) < 0 ||
	    oci_resources_check(request->resources, err) < 0)
		return bh_err_result(err);
	return container_update(container, request->resources, err);
}

static int handle_stats(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(container_releasep) struct container *container = NULL;
	bh_auto(bh_message_freep) Agent__ContainerStats *stats = NULL;
	const Sandbox__V1__ContainerRef *request = message;

	if (container_find(sandbox_of(call), request->id, &container, err) < 0 ||
	    container_stats(container, &stats, err) < 0)
		return bh_err_result(err);
	return ttrpc_reply(call, stats);
}

static void await_end_of_lease(const struct supervisor *supervisor, int lease_fd)
{
	struct pollfd watched[] = {
		{ .fd = lease_fd, .events = POLLRDHUP },
		{ .fd = supervisor->closing_fd, .events = POLLIN },
	};

	TEMP_FAILURE_RETRY(poll(watched, bh_countof(watched), BH_FOREVER));
}

/* The thread stays as the exec's owner, and removes it in the end. */
static int handle_exec(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Sandbox__V1__ExecRequest *request = message;
	const struct exec_config config = { request->process, .options = request->options,
					    .timeout_ms = request->timeout_ms,
					    .grace_ms = request->grace_ms };
	const struct process_stdio stdio = {
		request->process->terminal, request->joined_output,
		.suspendable = request->options && request->options->suspendable,
		.owns_group = request->options && request->options->discard_late_output
	};
	bh_auto(container_releasep) struct container *container = NULL;
	bh_auto(process_releasep) struct process *process = NULL;
	bh_auto(bh_closep) int lease_fd = supervisor_take_lease(call, err);

	if (lease_fd < 0 || oci_process_check(request->process, err) < 0 ||
	    container_find(sandbox_of(call), request->id, &container, err) < 0 ||
	    process_new(container, NULL, NULL, &process, err) < 0)
		return bh_err_result(err);
	if (send_streams(process, &stdio, lease_fd, err) < 0 ||
	    process_exec(process, &config, err) < 0) {
		process_remove(process);
		return bh_err_result(err);
	}
	reply_with_number(call, process);
	await_end_of_lease(ttrpc_context(call), lease_fd);
	if (request->detached) {
		process_abandon_output(process);
		process_wait(process, BH_FOREVER, NULL);
	}
	process_remove(process);
	return TTRPC_LATER;
}

static int find_process(struct ttrpc_call *call, uint32_t number, struct process **out,
			struct bh_err *err)
{
	*out = process_find(sandbox_of(call), number);
	return *out ? 0 : bh_refuse(err, ESRCH, "the sandbox has no process %u", number);
}

/* The thread becomes the exec's owner, as in handle_exec. */
static int handle_attach(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(process_releasep) struct process *process = NULL;
	bh_auto(bh_closep) int lease_fd = supervisor_take_lease(call, err);
	const Sandbox__V1__ProcessRef *request = message;

	if (lease_fd < 0 || sandbox_await_ready(sandbox_of(call), err) < 0 ||
	    find_process(call, request->number, &process, err) < 0 ||
	    send_streams(process, NULL, lease_fd, err) < 0)
		return bh_err_result(err);
	reply_with_number(call, process);
	await_end_of_lease(ttrpc_context(call), lease_fd);
	process_remove(process);
	return TTRPC_LATER;
}

static int handle_wait(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	Sandbox__V1__Exit reply = SANDBOX__V1__EXIT__INIT;
	bh_auto(process_releasep) struct process *process = NULL;
	const Sandbox__V1__ProcessRef *request = message;
	struct process_exit exit;

	if (find_process(call, request->number, &process, err) < 0)
		return bh_err_result(err);
	while (!process_wait(process, CALLER_CHECK_MS, &exit))
		if (ttrpc_is_abandoned(call))
			return bh_refuse(err, ECANCELED, "the caller has gone");
	reply.status = exit.status;
	reply.failure = (char *)exit.failure;
	reply.has_paused = reply.paused = exit.failure &&
					  sandbox_await_ready(sandbox_of(call), err) < 0 &&
					  err->reason == BH_REASON_PAUSED;
	reply.output = (Agent__OutputOffsets *)exit.output;
	return ttrpc_reply(call, &reply);
}

static int handle_await_suspension(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	Agent__OutputOffsets reply = AGENT__OUTPUT_OFFSETS__INIT;
	bh_auto(process_releasep) struct process *process = NULL;
	const Sandbox__V1__ProcessRef *request = message;

	if (find_process(call, request->number, &process, err) < 0 ||
	    process_await_suspension(process, &reply.stdout_bytes, err) < 0)
		return bh_err_result(err);
	reply.has_stdout_bytes = true;
	return ttrpc_reply(call, &reply);
}

static int handle_signal(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(process_releasep) struct process *process = NULL;
	const Sandbox__V1__SignalRequest *request = message;
	unsigned flags =
		(request->group ? AGENT_SIGNAL_GROUP : 0) | (request->all ? AGENT_SIGNAL_ALL : 0);

	if (request->signal >= NSIG)
		return bh_refuse(err, EINVAL, "there is no signal %u", request->signal);
	if (find_process(call, request->number, &process, err) < 0)
		return bh_err_result(err);
	if (request->all && !process_is_init(process))
		return bh_refuse(err, EINVAL, "only a container's init can stand for all of it");
	return process_signal(process, (int)request->signal, flags, err);
}

static int handle_resize(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(process_releasep) struct process *process = NULL;
	const Sandbox__V1__ResizeRequest *request = message;

	if (request->rows > UINT16_MAX || request->columns > UINT16_MAX)
		return bh_refuse(err, EINVAL, "no terminal has %u rows and %u columns",
				 request->rows, request->columns);
	if (find_process(call, request->number, &process, err) < 0)
		return bh_err_result(err);
	return process_resize(process, request->rows, request->columns, err);
}

const struct ttrpc_service sandbox_service = {
	.descriptor = &sandbox__v1__sandbox__descriptor,
	.threaded = true,
	.methods =
		(const struct ttrpc_method[]){
			{ "Start", handle_start },
			{ "Detach", handle_detach },
			{ "Stop", handle_stop },
			{ "Discard", handle_discard },
			{ "Describe", handle_describe },
			{ "Visit", visits_handle },
			{ "SetDisk", handle_set_disk },
			{ "MeasureDisk", handle_measure_disk },
			{ "Save", saving_save },
			{ "Wake", handle_wake },
			{ "SetEgress", handle_set_egress },
			{ "Publish", handle_publish },
			{ "DialEnvd", handle_dial_envd },
			{ "SetExpiry", expiry_handle },
			{ "Create", handle_create },
			{ "StartContainer", handle_start_container },
			{ "Pause", handle_pause },
			{ "Resume", handle_resume },
			{ "Update", handle_update },
			{ "Stats", handle_stats },
			{ "Delete", handle_delete },
			{ "Exec", handle_exec },
			{ "Attach", handle_attach },
			{ "Wait", handle_wait },
			{ "AwaitSuspension", handle_await_suspension },
			{ "Signal", handle_signal },
			{ "Resize", handle_resize },
			{ 0 },
		},
};
