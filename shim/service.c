/* The task service. State, Pids, Connect and Shutdown have short deadlines, and ask no guest. */
#include "cgroup/cgroup.h"
#include "json/json.h"
#include "metrics.h"
#include "oci/spec.h"
#include "runc/wording.h"
#include "shim.h"

static int find(struct ttrpc_call *call, const char *id, const char *exec_id, struct proc **out,
		struct bh_err *err)
{
	return proc_find(ttrpc_context(call), id, exec_id, out, err);
}

static int reply_with_pid(struct ttrpc_call *call, const struct proc *proc)
{
	Task__PidReply reply = TASK__PID_REPLY__INIT;

	reply.pid = proc->pid;
	return ttrpc_reply(call, &reply);
}

static int handle_create(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *init = NULL;

	if (task_create(ttrpc_context(call), request, &init, err) < 0)
		return bh_err_result(err);
	return reply_with_pid(call, init);
}

static int handle_start(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *proc = NULL;
	const Task__Ref *request = message;

	if (find(call, request->id, request->exec_id, &proc, err) < 0 ||
	    (proc_is_init(proc) ? task_start : exec_start)(proc, err) < 0)
		return bh_err_result(err);
	return reply_with_pid(call, proc);
}

static int handle_wait(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *proc = NULL;
	const Task__Ref *request = message;

	if (find(call, request->id, request->exec_id, &proc, err) < 0)
		return bh_err_result(err);
	proc_add_waiter(proc, call);
	return TTRPC_LATER;
}

static int handle_delete(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	Task__DeleteReply reply = TASK__DELETE_REPLY__INIT;
	bh_auto(proc_releasep) struct proc *proc = NULL;
	const Task__Ref *request = message;

	if (!*request->exec_id
		    ? task_delete(ttrpc_context(call), request->id, false, &proc, err) < 0
		    : find(call, request->id, request->exec_id, &proc, err) < 0 ||
			      exec_delete(proc, err) < 0)
		return bh_err_result(err);
	reply.pid = proc->pid;
	reply.exit_status = proc->exit_status;
	reply.exited_at = &proc->exited_at;
	return ttrpc_reply(call, &reply);
}

static int handle_state(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	Task__StateReply reply = TASK__STATE_REPLY__INIT;
	bh_auto(proc_releasep) struct proc *proc = NULL;
	const Task__Ref *request = message;

	if (find(call, request->id, request->exec_id, &proc, err) < 0)
		return bh_err_result(err);
	reply.id = proc_is_init(proc) ? request->id : request->exec_id;
	reply.exec_id = request->exec_id;
	reply.bundle = proc->task->bundle;
	reply.input = proc->io->input;
	reply.output = proc->io->output;
	reply.errors = proc->io->errors;
	reply.terminal = proc->io->terminal;
	reply.status = proc_status(proc);

	bh_guard(&proc->task->shim->lock);
	reply.pid = proc->pid;
	reply.status = proc->exited ? TASK__STATUS__STOPPED : reply.status;
	reply.exit_status = proc->exit_status;
	reply.exited_at = proc->exited ? &proc->exited_at : NULL;
	return ttrpc_reply(call, &reply);
}

static int handle_exec(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *init = NULL;
	const Task__ExecRequest *request = message;

	if (find(call, request->id, "", &init, err) < 0)
		return bh_err_result(err);
	return exec_add(init, request, err);
}

static int handle_kill(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *proc = NULL;
	const Task__KillRequest *request = message;

	if (find(call, request->id, request->exec_id, &proc, err) < 0)
		return bh_err_result(err);
	return proc_signal(proc, request->signal, request->all, err);
}

static int handle_close_io(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *proc = NULL;
	const Task__CloseRequest *request = message;

	if (find(call, request->id, request->exec_id, &proc, err) < 0)
		return bh_err_result(err);

	bh_guard(&proc->operation);
	if (request->input)
		streams_end_input(&proc->streams);
	return 0;
}

static int handle_resize(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *proc = NULL;
	const Task__ResizeRequest *request = message;

	if (find(call, request->id, request->exec_id, &proc, err) < 0)
		return bh_err_result(err);
	return proc_resize(proc, request->height, request->width, err);
}

static int handle_update(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Resources *changes = NULL;
	bh_auto(proc_releasep) struct proc *init = NULL;
	const Task__UpdateRequest *request = message;
	const Task__Any *json = request->resources;

	if (find(call, request->id, "", &init, err) < 0)
		return bh_err_result(err);
	if (!json || json->value.len == 0)
		return bh_refuse(err, EINVAL, "the update has no resources");
	if (json_decode((const char *)json->value.data, json->value.len,
			&oci__resources__descriptor, 0, &changes, err) < 0 ||
	    oci_resources_check(changes, err) < 0)
		return bh_wrap(err, "the update's resources");
	return container_update(proc_container(init), changes, err);
}

static int handle_pause(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *init = NULL;
	const Task__TaskRef *request = message;

	if (find(call, request->id, "", &init, err) < 0)
		return bh_err_result(err);
	return task_pause(init, err);
}

static int handle_checkpoint(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *init = NULL;
	const Task__CheckpointRequest *request = message;

	if (find(call, request->id, "", &init, err) < 0)
		return bh_err_result(err);
	return task_checkpoint(init, request, err);
}

static int handle_resume(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *init = NULL;
	const Task__TaskRef *request = message;

	if (find(call, request->id, "", &init, err) < 0)
		return bh_err_result(err);
	return task_resume(init, err);
}

static void add_process(Task__PidsReply *reply, const struct proc *proc)
{
	Task__ProcessInfo *process = bh_message_new(&task__process_info__descriptor);
	Task__ProcessDetails details = TASK__PROCESS_DETAILS__INIT;

	process->pid = proc->pid;
	details.exec_id = proc->exec_id;
	if (!proc_is_init(proc))
		process->info = protocol_any("containerd.runc.v1.ProcessDetails", &details);
	reply->processes = bh_realloc(reply->processes, reply->n_processes + 1, sizeof(void *));
	reply->processes[reply->n_processes++] = process;
}

/*
 * Callers look these up on the host, so they are the stand-ins'. The init is listed even after its
 * exit: containerd 1.7 and later, on a restart, delete a task that has none, and lose its status.
 */
static int handle_pids(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(bh_message_freep) Task__PidsReply *reply =
		bh_message_new(&task__pids_reply__descriptor);
	bh_auto(process_list_free) struct process_list execs = { 0 };
	bh_auto(proc_releasep) struct proc *init = NULL;
	const Task__TaskRef *request = message;

	if (find(call, request->id, "", &init, err) < 0)
		return bh_err_result(err);
	execs = process_list_execs(proc_container(init));

	bh_guard(&init->task->shim->lock);
	add_process(reply, init);
	for (size_t i = 0; i < execs.count; i++)
		if (proc_of(execs.items[i])->pid && !proc_of(execs.items[i])->exited)
			add_process(reply, proc_of(execs.items[i]));
	return ttrpc_reply(call, reply);
}

/* containerd 2.3 asks after an exit whether it was an OOM kill, which may have ended the guest. */
static Task__Any *last_metrics(const struct task *task)
{
	Agent__ContainerStats stats = AGENT__CONTAINER_STATS__INIT;
	Agent__Counter kills = AGENT__COUNTER__INIT;

	kills.name = "memory.events/oom_kill";
	kills.value = task->had_oom;
	stats.n_counters = 1;
	stats.counters = (Agent__Counter *[]){ &kills };
	return metrics_encode(&stats, cgroup_is_unified());
}

static int handle_stats(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__ContainerStats *stats = NULL;
	bh_auto(bh_message_freep) Task__Any *metrics = NULL;
	Task__StatsReply reply = TASK__STATS_REPLY__INIT;
	bh_auto(proc_releasep) struct proc *init = NULL;
	const Task__TaskRef *request = message;

	if (find(call, request->id, "", &init, err) < 0)
		return bh_err_result(err);
	if (container_stats(proc_container(init), &stats, err) == 0)
		metrics = metrics_encode(stats, cgroup_is_unified());
	else if (proc_await_exit(init, 0))
		metrics = last_metrics(init->task);
	else
		return bh_err_result(err);
	reply.stats = metrics;
	return ttrpc_reply(call, &reply);
}

static int handle_connect(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	Task__ConnectReply reply = TASK__CONNECT_REPLY__INIT;
	bh_auto(proc_releasep) struct proc *init = NULL;
	const Task__TaskRef *request = message;

	reply.shim_pid = getpid();
	reply.version = BULKHEAD_VERSION;
	if (find(call, request->id, "", &init, err) == 0)
		reply.task_pid = init->pid;
	return ttrpc_reply(call, &reply);
}

/* It follows the Delete of each container in a pod. */
static int handle_shutdown(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	shim_close_if_idle(ttrpc_context(call));
	return 0;
}

static int handle_dismiss(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *init = NULL;
	const Task__TaskRef *request = message;
	int result = task_delete(ttrpc_context(call), request->id, true, &init, err);

	shim_close_if_idle(ttrpc_context(call));
	return result;
}

void service_word_error(const char *method, const void *request, struct bh_err *err)
{
	enum runc_operation operation = RUNC_OTHER;

	if (bh_streq(method, "Create"))
		operation = RUNC_CREATE;
	else if (bh_streq(method, "Start"))
		operation = *((const Task__Ref *)request)->exec_id ? RUNC_EXEC : RUNC_START;
	else if (bh_streq(method, "Exec"))
		operation = RUNC_EXEC;
	else if (bh_streq(method, "Resume"))
		operation = RUNC_RESUME;
	runc_word_error(err, operation);
}

const struct ttrpc_method service_methods[] = {
	{ "Create", handle_create },
	{ "Start", handle_start },
	{ "Wait", handle_wait },
	{ "Delete", handle_delete },
	{ "State", handle_state },
	{ "Exec", handle_exec },
	{ "Kill", handle_kill },
	{ "CloseIO", handle_close_io },
	{ "ResizePty", handle_resize },
	{ "Update", handle_update },
	{ "Pause", handle_pause },
	{ "Resume", handle_resume },
	{ "Checkpoint", handle_checkpoint },
	{ "Pids", handle_pids },
	{ "Stats", handle_stats },
	{ "Connect", handle_connect },
	{ "Shutdown", handle_shutdown },
	{ "Dismiss", handle_dismiss },
	{ 0 },
};
