/*
 * What containerd knows of a process: its streams, and the status of its stand-in, which is kept
 * until its Delete. The sandbox lists the processes.
 */
#include <signal.h>

#include "base/process.h"
#include "guest/client.h"
#include "runc/mates.h"
#include "shim.h"

/* How long a container's exit is held back for those of its execs, and for news of an OOM kill. */
#define EXECS_MS 2000
#define OOM_EVENT_MS 1000

struct proc *proc_of(const struct process *process)
{
	return bh_container_of(runc_process_of(process), struct proc, base);
}

/* Needs the lock. */
static void answer_waiters(struct proc *proc)
{
	Task__WaitReply reply = TASK__WAIT_REPLY__INIT;

	reply.exit_status = proc->exit_status;
	reply.exited_at = &proc->exited_at;
	while (proc->waiter_count > 0)
		ttrpc_reply(proc->waiters[--proc->waiter_count], &reply);
	free(bh_take(&proc->waiters));
}

static void conclude(struct proc *proc, uint32_t status, Task__Timestamp time)
{
	bh_guard(&proc->task->shim->lock);

	proc->exited = true;
	proc->exit_status = status;
	proc->exited_at = time;
	answer_waiters(proc);
	pthread_cond_broadcast(&proc->task->shim->changed);
}

void proc_abandon(struct proc *proc)
{
	conclude(proc, PROCESS_FAILURE_STATUS, protocol_now());
}

bool proc_await_exit(struct proc *proc, int timeout_ms)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	struct shim *shim = proc->task->shim;
	bh_guard(&shim->lock);

	while (!proc->exited)
		if (!bh_cond_wait(&shim->changed, &shim->lock, deadline_ms))
			return false;
	return true;
}

/* Does what must be over, or be known to the caller, before a container's exit is reported. */
static void wind_up(struct proc *init)
{
	struct runc_container *container = init->base.container;
	bh_auto(process_list_free) struct process_list execs = process_list_execs(container->core);
	struct task *task = init->task;
	struct bh_err ignored;
	int64_t deadline_ms;

	if (!task->has_own_pids)
		process_signal(init->base.process, SIGKILL, AGENT_SIGNAL_ALL, &ignored);
	if (task->had_oom)
		publisher_flush(task->shim->publisher, OOM_EVENT_MS);
	deadline_ms = bh_deadline_ms(EXECS_MS);
	for (size_t i = 0; i < execs.count; i++)
		if (process_has_started(execs.items[i]))
			proc_await_exit(proc_of(execs.items[i]), bh_left_ms(deadline_ms));
	/* A guest that has ignored SIGKILL must not outlast the report that it has stopped. */
	if (!mates_leave(container))
		sandbox_stop(container->sandbox);
}

static void report_exit(struct proc *proc, uint32_t status, Task__Timestamp time)
{
	Task__TaskExit event = TASK__TASK_EXIT__INIT;
	bh_guard(&proc->operation);

	standin_close(&proc->standin);
	event.container_id = proc->task->id;
	event.id = proc_is_init(proc) ? proc->task->id : proc->exec_id;
	event.pid = proc->pid;
	event.exit_status = status;
	event.exited_at = &time;
	publisher_send(proc->task->shim->publisher, "/tasks/exit", &event);
	conclude(proc, status, time);
}

static void reap(struct runc_process *process)
{
	struct proc *proc = bh_container_of(process, struct proc, base);
	int status = bh_process_reap(proc->standin.pidfd);
	Task__Timestamp time = protocol_now();

	if (proc_is_init(proc))
		wind_up(proc);
	report_exit(proc, status < 0 ? PROCESS_FAILURE_STATUS : status, time);
}

void proc_free(struct proc *proc)
{
	if (!proc)
		return;
	standin_close(&proc->standin);
	streams_close(&proc->streams);
	task_release(proc->task);
	bh_message_free(proc->spec);
	bh_message_free(proc->io);
	free(proc->exec_id);
	free(proc);
}

static void free_process(struct runc_process *process)
{
	proc_free(bh_container_of(process, struct proc, base));
}

struct proc *proc_new(struct task *task, const char *exec_id, const Task__Io *io)
{
	static const struct runc_process_ops ops = { reap, free_process, .kept = true };
	struct proc *proc = bh_new(struct proc);

	proc->base.ops = &ops;
	proc->task = task_hold(task);
	proc->exec_id = bh_strdup(exec_id);
	proc->io = bh_message_copy(io);
	proc->streams = STREAMS_NONE;
	proc->standin = STANDIN_NONE;
	pthread_mutex_init(&proc->operation, NULL);
	return proc;
}

int proc_find(struct shim *shim, const char *id, const char *exec_id, struct proc **out,
	      struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *init = NULL;
	struct process *exec;

	if (task_find_init(shim, id, &init, err) < 0)
		return bh_err_result(err);
	if (!*exec_id) {
		*out = bh_take(&init);
		return 0;
	}
	exec = process_find_named(proc_container(init), exec_id);
	if (!exec)
		return bh_refuse(err, ESRCH, "container %s has no process %s", id, exec_id);
	*out = proc_of(exec);
	return 0;
}

int proc_spawn(struct proc *proc, const Oci__Process *spec, struct bh_err *err)
{
	const struct logger_labels labels = { proc->task->id,
					      proc->task->shim->invocation->name_space };
	bh_auto(bh_fds_close) struct bh_fds stdio = { 0 };

	if (streams_open(&proc->streams, proc->io, &labels, &stdio, err) < 0)
		return bh_err_result(err);
	return standin_spawn(stdio.fd, spec, &proc->standin, err);
}

void proc_announce(struct proc *proc)
{
	bh_guard(&proc->task->shim->lock);

	proc->pid = proc->standin.pid;
}

void proc_close_streams(struct proc *proc)
{
	bh_guard(&proc->operation);

	streams_close(&proc->streams);
}

Task__Status proc_status(struct proc *proc)
{
	if (proc_await_exit(proc, 0))
		return TASK__STATUS__STOPPED;
	if (container_status(proc_container(proc)) == CONTAINER_PAUSED)
		return TASK__STATUS__PAUSED;
	return process_has_started(proc->base.process) ? TASK__STATUS__RUNNING
						       : TASK__STATUS__CREATED;
}

void proc_add_waiter(struct proc *proc, struct ttrpc_call *call)
{
	bh_guard(&proc->task->shim->lock);

	proc->waiters = bh_realloc(proc->waiters, proc->waiter_count + 1, sizeof(void *));
	proc->waiters[proc->waiter_count++] = call;
	if (proc->exited)
		answer_waiters(proc);
}

int proc_signal(struct proc *proc, uint32_t signal, bool all, struct bh_err *err)
{
	bool exited = proc_await_exit(proc, 0);
	int result = -ESRCH;

	if (signal >= NSIG)
		return bh_refuse(err, EINVAL, "there is no signal %u", signal);
	if (!exited && !proc_is_init(proc) && !process_has_started(proc->base.process))
		return bh_refuse(err, EBUSY, "process not created");
	if (!exited && signal == 0)
		return 0;
	if (!exited)
		result = process_signal(proc->base.process, (int)signal,
					all && proc_is_init(proc) ? AGENT_SIGNAL_ALL : 0, err);
	if (result != -ESRCH)
		return result;

	/* CRI-O fails a stop on any error, though the process has done what was asked. */
	if (signal == SIGTERM || signal == SIGKILL)
		return 0;
	return bh_refuse(err, ESRCH, "process already finished");
}

int proc_resize(struct proc *proc, uint32_t rows, uint32_t columns, struct bh_err *err)
{
	bh_guard(&proc->operation);
	int result;

	if (rows > UINT16_MAX || columns > UINT16_MAX)
		return bh_refuse(err, EINVAL, "no terminal has %u rows and %u columns", rows,
				 columns);
	if (!proc->io->terminal || proc_await_exit(proc, 0))
		return 0;
	if (proc->spec) {
		bh_message_free(proc->spec->console_size);
		proc->spec->console_size = bh_message_new(&oci__console_size__descriptor);
		proc->spec->console_size->has_height = proc->spec->console_size->has_width = true;
		proc->spec->console_size->height = rows;
		proc->spec->console_size->width = columns;
		return 0;
	}
	result = process_resize(proc->base.process, rows, columns, err);
	return result == -ESRCH ? 0 : result;
}
