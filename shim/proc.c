/* The processes that callers know of. Each has its stand-in's status, kept until its Delete. */
#include <signal.h>
#include <sys/eventfd.h>
#include <utlist.h>

#include "base/process.h"
#include "shim.h"

/* How long a container's exit is held back for those of its execs, and for news of an OOM kill. */
#define EXECS_MS 2000
#define OOM_EVENT_MS 1000

struct proc *proc_new(struct task *task, const char *exec_id, const Task__Io *io)
{
	struct proc *proc = bh_new(struct proc);

	atomic_fetch_add(&task->references, 1);
	proc->task = task;
	proc->references = 1;
	proc->exec_id = bh_strdup(exec_id);
	proc->io = bh_message_copy(io);
	proc->streams = STREAMS_NONE;
	proc->pidfd = -1;
	pthread_mutex_init(&proc->operation, NULL);
	return proc;
}

struct proc *proc_hold(struct proc *proc)
{
	atomic_fetch_add(&proc->references, 1);
	return proc;
}

void proc_release(struct proc *proc)
{
	if (!proc || atomic_fetch_sub(&proc->references, 1) > 1)
		return;
	task_release(proc->task);
	bh_message_free(proc->spec);
	bh_message_free(proc->io);
	free(proc->exec_id);
	free(proc);
}

/* Needs the lock. */
static struct proc *look_up(const struct shim *shim, const char *id, const char *exec_id)
{
	struct proc *proc;

	DL_FOREACH(shim->procs, proc)
		if (bh_streq(proc->task->id, id) && bh_streq(proc->exec_id, exec_id))
			return proc;
	return NULL;
}

static int refuse_unknown(const char *id, const char *exec_id, struct bh_err *err)
{
	if (*exec_id)
		return bh_refuse(err, ESRCH, "container %s has no process %s", id, exec_id);
	return bh_refuse(err, ESRCH, "container %s does not exist", id);
}

int proc_enlist(struct proc *proc, struct bh_err *err)
{
	struct shim *shim = proc->task->shim;
	bh_guard(&shim->lock);

	if (shim->closing)
		return bh_refuse(err, ENOTCONN, "the shim is shutting down");
	if (look_up(shim, proc->task->id, proc->exec_id))
		return bh_refuse(err, EEXIST, "id %s is in use",
				 proc_is_first(proc) ? proc->task->id : proc->exec_id);
	proc_hold(proc);
	DL_APPEND(shim->procs, proc);
	return 0;
}

void proc_delist(struct proc *proc)
{
	struct shim *shim = proc->task->shim;

	pthread_mutex_lock(&proc->operation);
	streams_close(&proc->streams);
	pthread_mutex_unlock(&proc->operation);

	bh_guard(&shim->lock);
	if (!proc->prev)
		return;
	DL_DELETE(shim->procs, proc);
	proc->prev = NULL;
	atomic_fetch_sub(&proc->references, 1); /* our caller has another */
	if (!shim->procs)
		eventfd_write(shim->wake_fd, 1);
}

int proc_find(struct shim *shim, const char *id, const char *exec_id, bool even_creating,
	      struct proc **out, struct bh_err *err)
{
	bh_guard(&shim->lock);
	struct proc *proc = look_up(shim, id, exec_id);

	if (!proc || (proc->phase == PROC_CREATING && !even_creating))
		return refuse_unknown(id, exec_id, err);
	*out = proc_hold(proc);
	return 0;
}

int proc_check_listed(struct proc *proc, struct bh_err *err)
{
	bh_guard(&proc->task->shim->lock);

	return proc->prev ? 0 : refuse_unknown(proc->task->id, proc->exec_id, err);
}

enum proc_phase proc_phase(struct proc *proc)
{
	bh_guard(&proc->task->shim->lock);

	return proc->phase;
}

void proc_set_phase(struct proc *proc, enum proc_phase phase)
{
	bh_guard(&proc->task->shim->lock);

	if (proc->phase != PROC_EXITED)
		proc->phase = phase;
}

int proc_spawn(struct proc *proc, const Oci__Process *spec, struct standin *out, struct bh_err *err)
{
	const struct logger_labels labels = { proc->task->id,
					      proc->task->shim->invocation->name_space };
	bh_auto(bh_fds_close) struct bh_fds stdio = { 0 };

	if (streams_open(&proc->streams, proc->io, &labels, &stdio, err) < 0)
		return bh_err_result(err);
	return standin_spawn(stdio.fd, spec, out, err);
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

	proc->phase = PROC_EXITED;
	proc->exit_status = status;
	proc->exited_at = time;
	answer_waiters(proc);
	pthread_cond_broadcast(&proc->task->shim->changed);
}

void proc_abandon(struct proc *proc)
{
	conclude(proc, STANDIN_FAILURE_STATUS, protocol_now());
}

/* Needs the lock. */
static bool has_running_execs(const struct task *task)
{
	const struct proc *proc;

	DL_FOREACH(task->shim->procs, proc)
		if (proc->task == task && !proc_is_first(proc) && proc->phase == PROC_RUNNING)
			return true;
	return false;
}

/* What must be over, or be known to the caller, before a container's exit is. */
static void settle(struct task *task)
{
	int64_t deadline_ms;
	struct bh_err ignored;

	if (!task->has_own_pids)
		container_signal(task->container, SIGKILL, true, &ignored);
	if (task->had_oom)
		publisher_flush(task->shim->publisher, OOM_EVENT_MS);

	deadline_ms = bh_deadline_ms(EXECS_MS);
	bh_guard(&task->shim->lock);
	while (has_running_execs(task) &&
	       bh_cond_wait(&task->shim->changed, &task->shim->lock, deadline_ms))
		;
}

static void report_exit(struct proc *proc, uint32_t status, Task__Timestamp time)
{
	Task__TaskExit event = TASK__TASK_EXIT__INIT;
	bh_guard(&proc->operation);

	bh_closep(&proc->pidfd);
	event.container_id = proc->task->id;
	event.id = proc_is_first(proc) ? proc->task->id : proc->exec_id;
	event.pid = proc->pid;
	event.exit_status = status;
	event.exited_at = &time;
	publisher_send(proc->task->shim->publisher, "/tasks/exit", &event);
	conclude(proc, status, time);
}

static void *follow(void *argument)
{
	bh_auto(proc_releasep) struct proc *proc = argument;
	int status = bh_process_reap(proc->pidfd);
	Task__Timestamp time = protocol_now();

	if (proc_is_first(proc))
		settle(proc->task);
	/* A guest that has ignored SIGKILL must not outlast the report that it has stopped. */
	if (proc_is_first(proc) && container_is_first(proc->task->container))
		sandbox_stop(proc->task->pod->sandbox, 0);
	report_exit(proc, status < 0 ? STANDIN_FAILURE_STATUS : status, time);
	return NULL;
}

int proc_follow(struct proc *proc, struct standin *standin, uint32_t number, struct bh_err *err)
{
	pthread_mutex_lock(&proc->task->shim->lock);
	proc->pid = standin->pid;
	proc->number = number;
	pthread_mutex_unlock(&proc->task->shim->lock);

	proc->pidfd = standin->pidfd;
	if (bh_thread_start(NULL, follow, proc_hold(proc), err) < 0) {
		atomic_fetch_sub(&proc->references, 1);
		return bh_err_result(err);
	}
	standin->pidfd = -1;
	return 0;
}

void proc_add_waiter(struct proc *proc, struct ttrpc_call *call)
{
	bh_guard(&proc->task->shim->lock);

	proc->waiters = bh_realloc(proc->waiters, proc->waiter_count + 1, sizeof(void *));
	proc->waiters[proc->waiter_count++] = call;
	if (proc->phase == PROC_EXITED)
		answer_waiters(proc);
}

void proc_await_exit(struct proc *proc)
{
	struct shim *shim = proc->task->shim;
	bh_guard(&shim->lock);

	while (proc->phase != PROC_EXITED)
		pthread_cond_wait(&shim->changed, &shim->lock);
}

int proc_signal(struct proc *proc, uint32_t signal, bool all, struct bh_err *err)
{
	enum proc_phase phase = proc_phase(proc);
	int result = -ESRCH;

	if (signal >= NSIG)
		return bh_refuse(err, EINVAL, "there is no signal %u", signal);
	if (phase == PROC_CREATED && !proc_is_first(proc))
		return bh_refuse(err, EBUSY, "process not created");
	if (phase != PROC_EXITED && signal == 0)
		return 0;
	if (phase != PROC_EXITED)
		result = proc_is_first(proc)
				 ? container_signal(proc->task->container, (int)signal, all, err)
				 : sandbox_signal(proc->task->pod->sandbox, proc->number,
						  (int)signal, err);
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
	if (!proc->io->terminal || proc_phase(proc) == PROC_EXITED)
		return 0;
	if (proc->spec) {
		bh_message_free(proc->spec->console_size);
		proc->spec->console_size = bh_message_new(&oci__console_size__descriptor);
		proc->spec->console_size->has_height = proc->spec->console_size->has_width = true;
		proc->spec->console_size->height = rows;
		proc->spec->console_size->width = columns;
		return 0;
	}
	result = sandbox_resize(proc->task->pod->sandbox, proc->number, rows, columns, err);
	return result == -ESRCH ? 0 : result;
}
