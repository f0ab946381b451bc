/* Further processes in a container. Exec only records one, and Start runs it. */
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

/* Lists the exec in the sandbox, and gives a reference. */
static int declare(struct proc *init, const Task__ExecRequest *request, struct proc **out,
		   struct bh_err *err)
{
	bh_auto(proc_freep) struct proc *proc = NULL;
	Task__Io io = TASK__IO__INIT;

	io.input = request->input;
	io.output = request->output;
	io.errors = request->errors;
	io.terminal = request->terminal;
	proc = proc_new(init->task, request->exec_id, &io);
	if (decode_spec(request, &proc->spec, err) < 0 ||
	    container_check_exec(container_status(proc_container(init)), false, err) < 0 ||
	    runc_process_new(&proc->base, init->base.container, proc->exec_id, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&proc);
	return 0;
}

int exec_add(struct proc *init, const Task__ExecRequest *request, struct bh_err *err)
{
	Task__TaskExecAdded event = TASK__TASK_EXEC_ADDED__INIT;
	bh_auto(proc_releasep) struct proc *proc = NULL;
	struct task *task = init->task;
	bh_guard(&task->life); /* so that a delete finds every exec */

	if (!*request->exec_id)
		return bh_refuse(err, EINVAL, "the exec has no id");
	if (declare(init, request, &proc, err) < 0)
		return bh_err_result(err);
	event.container_id = task->id;
	event.exec_id = proc->exec_id;
	publisher_send(task->shim->publisher, "/tasks/exec-added", &event);
	return 0;
}

static int run(struct proc *proc, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Process *spec = bh_take(&proc->spec);

	if (proc_spawn(proc, spec, err) == 0 &&
	    runc_process_exec(&proc->base, &(struct exec_config){ spec }, &proc->standin, err) == 0)
		return 0;
	standin_abandon(&proc->standin);
	return bh_err_result(err);
}

int exec_start(struct proc *proc, struct bh_err *err)
{
	Task__TaskExecStarted event = TASK__TASK_EXEC_STARTED__INIT;
	bh_guard(&proc->operation);

	if (!proc->spec)
		return bh_refuse(err, EBUSY, "cannot start the exec %s twice", proc->exec_id);
	if (run(proc, err) < 0) {
		proc_abandon(proc);
		return bh_err_result(err);
	}
	proc_announce(proc);
	event.container_id = proc->task->id;
	event.exec_id = proc->exec_id;
	event.pid = proc->pid;
	publisher_send(proc->task->shim->publisher, "/tasks/exec-started", &event);
	return 0;
}

/* Sees to it that an exec which has not started never does. Returns false if it runs. */
static bool retire(struct proc *proc)
{
	bh_guard(&proc->operation);

	if (proc->spec)
		proc_abandon(proc);
	bh_message_free(bh_take(&proc->spec));
	return proc_await_exit(proc, 0);
}

static void forget(struct proc *proc)
{
	proc_close_streams(proc);
	process_remove(proc->base.process);
}

int exec_delete(struct proc *proc, struct bh_err *err)
{
	if (!retire(proc))
		return bh_refuse(err, EBUSY, "cannot delete a running process");
	/* Output that goes to /dev/null has no reader to wait for its end. */
	if (*proc->io->output || *proc->io->errors)
		runc_process_end_output(&proc->base, BACKGROUND_OUTPUT_MS);
	forget(proc);
	return 0;
}

void exec_delete_all(struct proc *init)
{
	bh_auto(process_list_free) struct process_list execs =
		process_list_execs(proc_container(init));

	for (size_t i = 0; i < execs.count; i++) {
		struct proc *proc = proc_of(execs.items[i]);

		if (!retire(proc))
			proc_await_exit(proc, BH_FOREVER);
		forget(proc);
	}
}
