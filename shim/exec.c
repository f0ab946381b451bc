/* Further processes in a container. Exec only records one, and Start runs it. */
#include <utlist.h>

#include "json/json.h"
#include "oci/spec.h"
#include "shim.h"

/* How long a Delete waits for the output of an exec's background jobs, as runc's shim does. */
#define BACKGROUND_OUTPUT_MS 2000

static int decode_spec(const Task__ExecRequest *request, Oci__Process **out, struct bh_err *err)
{
	const Task__Any *json = request->spec;

	if (!json || json->value.len == 0)
		return bh_refuse(err, EINVAL, "the exec has no process");
	if (json_decode((const char *)json->value.data, json->value.len, &oci__process__descriptor,
			0, out, err) < 0 ||
	    oci_process_check(*out, err) < 0)
		return bh_wrap(err, "the exec's process");

	/* CRI-O leaves the container's own value in the spec. */
	(*out)->has_terminal = true;
	(*out)->terminal = request->terminal;
	return 0;
}

int exec_add(struct proc *first, const Task__ExecRequest *request, struct bh_err *err)
{
	Task__TaskExecAdded event = TASK__TASK_EXEC_ADDED__INIT;
	bh_auto(proc_releasep) struct proc *proc = NULL;
	struct task *task = first->task;
	Task__Io io = TASK__IO__INIT;

	if (!*request->exec_id)
		return bh_refuse(err, EINVAL, "the exec has no id");
	io.input = request->input;
	io.output = request->output;
	io.errors = request->errors;
	io.terminal = request->terminal;
	proc = proc_new(task, request->exec_id, &io);

	bh_guard(&task->life); /* so that a delete finds every exec */
	if (decode_spec(request, &proc->spec, err) < 0 ||
	    container_refuse_exec(container_status(task->container), false, err) < 0 ||
	    proc_enlist(proc, err) < 0)
		return bh_err_result(err);
	event.container_id = task->id;
	event.exec_id = proc->exec_id;
	publisher_send(task->shim->publisher, "/tasks/exec-added", &event);
	proc_set_phase(proc, PROC_CREATED);
	return 0;
}

static int run(struct proc *proc, struct bh_err *err)
{
	bh_auto(standin_abandon) struct standin standin = STANDIN_NONE;
	bh_auto(bh_message_freep) Oci__Process *spec = bh_take(&proc->spec);
	const struct exec_config config = { .process = spec, .standin = &standin };
	uint32_t number = 0;

	if (proc_spawn(proc, spec, &standin, err) < 0 ||
	    container_exec(proc->task->container, &config, &number, err) < 0)
		return bh_err_result(err);
	return proc_follow(proc, &standin, number, err);
}

int exec_start(struct proc *proc, struct bh_err *err)
{
	Task__TaskExecStarted event = TASK__TASK_EXEC_STARTED__INIT;
	bh_guard(&proc->operation);

	if (proc_phase(proc) != PROC_CREATED)
		return bh_refuse(err, EBUSY, "cannot start the exec %s twice", proc->exec_id);
	if (run(proc, err) < 0) {
		proc_abandon(proc);
		return bh_err_result(err);
	}
	proc_set_phase(proc, PROC_RUNNING);
	event.container_id = proc->task->id;
	event.exec_id = proc->exec_id;
	event.pid = proc->pid;
	publisher_send(proc->task->shim->publisher, "/tasks/exec-started", &event);
	return 0;
}

/* False if it runs. If not, it never will. */
static bool retire(struct proc *proc)
{
	bh_guard(&proc->operation);

	if (proc_phase(proc) == PROC_CREATED)
		proc_abandon(proc);
	return proc_phase(proc) == PROC_EXITED;
}

int exec_delete(struct proc *proc, struct bh_err *err)
{
	if (!retire(proc))
		return bh_refuse(err, EBUSY, "cannot delete a running process");
	/* Output that goes to /dev/null has no reader to wait for its end. */
	if (*proc->io->output || *proc->io->errors)
		sandbox_end_output(proc->task->pod->sandbox, proc->number, BACKGROUND_OUTPUT_MS);
	proc_delist(proc);
	return 0;
}

/* Gives a reference, or NULL. */
static struct proc *any_exec(struct task *task)
{
	bh_guard(&task->shim->lock);
	struct proc *proc;

	DL_FOREACH(task->shim->procs, proc)
		if (proc->task == task && !proc_is_first(proc))
			return proc_hold(proc);
	return NULL;
}

void exec_delete_all(struct task *task)
{
	for (struct proc *proc; (proc = any_exec(task)); proc_release(proc)) {
		if (!retire(proc))
			proc_await_exit(proc);
		proc_delist(proc);
	}
}
