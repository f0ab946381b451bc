/* A process's place in its sandbox, its signals and its exit. */
#include <signal.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/message.h"
#include "oci/spec.h"
#include "sandbox/internal.h"
#include "sandbox/writeback.h"

static const struct process_listener no_listener;

static struct sandbox *sandbox_of(const struct process *process)
{
	return process->container->sandbox;
}

struct process *process_enlist(struct container *container, uint32_t number, const char *name,
			       const struct process_owner *owner)
{
	struct process *process = bh_new(struct process);

	process->container = container_hold(container);
	process->references = 2; /* the list's and the caller's */
	process->number = number;
	process->name = bh_strdup(name);
	if (owner)
		process->owner = *owner;
	process->owner.listener = process->owner.listener ?: &no_listener;
	agent__stdio__init(&process->stdio);
	DL_APPEND(container->sandbox->processes, process);
	return process;
}

bool process_delist(struct process *process)
{
	struct sandbox *sandbox = sandbox_of(process);
	bh_guard(&sandbox->lock);

	if (!process->prev)
		return false;
	DL_DELETE(sandbox->processes, process);
	process->prev = NULL;
	pthread_cond_broadcast(&sandbox->changed);
	atomic_fetch_sub(&process->references, 1); /* our caller has another */
	return true;
}

/* Needs the lock. */
static struct process *look_up_name(const struct container *container, const char *name)
{
	struct process *process;

	DL_FOREACH(container->sandbox->processes, process)
		if (process->container == container && process->name &&
		    bh_streq(process->name, name))
			return process;
	return NULL;
}

struct process *process_look_up(struct sandbox *sandbox, uint32_t number)
{
	struct process *process;

	DL_SEARCH_SCALAR(sandbox->processes, process, number, number);
	return process;
}

int process_new(struct container *container, const char *name, const struct process_owner *owner,
		struct process **out, struct bh_err *err)
{
	struct sandbox *sandbox = container->sandbox;
	bh_guard(&sandbox->lock);

	if (container_check_exec(container->status, true, err) < 0)
		return bh_err_result(err);
	if (name && look_up_name(container, name))
		return bh_refuse(err, EEXIST, "id %s is in use", name);
	*out = process_enlist(container, ++sandbox->last_number, name, owner);
	return 0;
}

struct process *process_hold(struct process *process)
{
	atomic_fetch_add(&process->references, 1);
	return process;
}

void process_release(struct process *process)
{
	if (!process || atomic_fetch_sub(&process->references, 1) > 1)
		return;
	if (process->owner.listener->release)
		process->owner.listener->release(process->owner.context);
	container_release(process->container);
	bh_fds_close(&process->kept_streams);
	bh_message_free(process->output);
	free(process->failure);
	free(process->name);
	free(process);
}

struct process *process_find(struct sandbox *sandbox, uint32_t number)
{
	bh_guard(&sandbox->lock);
	struct process *process = process_look_up(sandbox, number);

	return process ? process_hold(process) : NULL;
}

struct process *process_find_named(struct container *container, const char *name)
{
	bh_guard(&container->sandbox->lock);
	struct process *process = look_up_name(container, name);

	return process ? process_hold(process) : NULL;
}

struct process_list process_list_execs(struct container *container)
{
	bh_guard(&container->sandbox->lock);
	struct process_list list = { 0 };
	struct process *process;

	DL_FOREACH(container->sandbox->processes, process) {
		if (process->container != container || process_is_init(process))
			continue;
		list.items = bh_realloc(list.items, list.count + 1, sizeof(void *));
		list.items[list.count++] = process_hold(process);
	}
	return list;
}

void process_list_free(struct process_list *list)
{
	while (list->count > 0)
		process_release(list->items[--list->count]);
	free(bh_take(&list->items));
}

bool process_has_started(struct process *process)
{
	bh_guard(&sandbox_of(process)->lock);

	return process->started;
}

bool process_is_init(const struct process *process)
{
	return process->number == process->container->number;
}

uint32_t process_number(const struct process *process)
{
	return process->number;
}

struct container *process_container(const struct process *process)
{
	return process->container;
}

void *process_context(const struct process *process, const struct process_listener *listener)
{
	return process->owner.listener == listener ? process->owner.context : NULL;
}

void process_conclude(struct process *process, const struct process_exit *exit)
{
	struct process_exit told = *exit;

	if (process->restored) /* the offsets count from an earlier connection */
		told.output = NULL;
	if (process->timed_out)
		told.status = PROCESS_TIMEOUT_STATUS;
	if (!process->exited) {
		process->status = told.status;
		process->failure = bh_strdup(told.failure);
		process->output = bh_message_copy(told.output);
	}
	process->exited = true;
	if (process_is_init(process))
		process->container->status = CONTAINER_STOPPED;
	if (process->owner.listener->exited)
		process->owner.listener->exited(process->owner.context, &told);
	pthread_cond_broadcast(&sandbox_of(process)->changed);
}

void process_report_exit(struct process *process, const struct process_exit *exit)
{
	bh_guard(&sandbox_of(process)->lock);

	if (!process->exited)
		process_conclude(process, exit);
}

void process_report_all(struct sandbox *sandbox, int status, const char *failure)
{
	bh_guard(&sandbox->lock);
	struct process *process;

	DL_FOREACH(sandbox->processes, process)
		process_conclude(process, &(struct process_exit){ status, failure });
}

/* The owner hears once for each suspension, so that a guest cannot flood it. */
void process_report_stop(struct process *process, const Agent__OutputOffsets *output)
{
	bh_guard(&sandbox_of(process)->lock);

	if (!process->suspendable || process->suspended || process->exited)
		return;
	process->suspended = process->suspension_unheard = true;
	process->suspension_offset = output->stdout_bytes;
	pthread_cond_broadcast(&sandbox_of(process)->changed);
}

int process_await_suspension(struct process *process, uint64_t *output_bytes, struct bh_err *err)
{
	struct sandbox *sandbox = sandbox_of(process);
	bh_guard(&sandbox->lock);

	while (!process->exited && !process->suspension_unheard)
		pthread_cond_wait(&sandbox->changed, &sandbox->lock);
	process->suspension_unheard = false;
	*output_bytes = process->suspension_offset;
	return process->exited ? container_refuse_gone(err) : 0;
}

bool process_wait(struct process *process, int timeout_ms, struct process_exit *out)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	struct sandbox *sandbox = sandbox_of(process);
	bh_guard(&sandbox->lock);

	while (!process->exited)
		if (!bh_cond_wait(&sandbox->changed, &sandbox->lock, deadline_ms))
			return false;
	if (out)
		*out = (struct process_exit){ process->status, process->failure, process->output };
	return true;
}

static bool has_exited(struct process *process)
{
	bh_guard(&sandbox_of(process)->lock);

	return process->exited;
}

/* Returns true if the owner will end a process that is killed, whatever the guest does. */
static bool note_signal(struct process *process, int signal)
{
	const struct process_listener *listener = process->owner.listener;
	bh_guard(&sandbox_of(process)->lock);

	/* The guest's word of a stop is no news to an owner that has asked for it. */
	if (signal == SIGSTOP || signal == SIGCONT)
		process->suspended = signal == SIGSTOP;
	if (signal != SIGKILL)
		return false;
	process->killed = true;
	return listener->killed && listener->killed(process->owner.context);
}

static int check_in_guest(struct process *process, struct bh_err *err)
{
	bh_guard(&sandbox_of(process)->lock);

	if (process->in_guest)
		return 0;
	if (process->exited)
		return container_refuse_gone(err);
	return bh_refuse(err, EBUSY, "the process has not been created yet");
}

/* Without a pid namespace of its own, a container's other processes would outlive its init. */
static bool kills_alone(const struct process *process, int signal)
{
	const Oci__Namespace *pids = oci_find_namespace(process->container->spec, "pid");

	return signal == SIGKILL && process_is_init(process) && (!pids || pids->path);
}

int process_signal(struct process *process, int signal, unsigned flags, struct bh_err *err)
{
	bool all = flags & AGENT_SIGNAL_ALL, group = !all && (flags & AGENT_SIGNAL_GROUP);
	int result = check_in_guest(process, err);
	bool killed, assured;

	if (result < 0)
		return all && result == -ESRCH ? 0 : result;
	killed = signal == SIGKILL && !group && (all || !has_exited(process)) &&
		 write_back_kill(process->container, process->number);
	assured = note_signal(process, signal);
	result = -ESRCH;
	if (kills_alone(process, signal))
		flags |= AGENT_SIGNAL_ALL;
	if (all || !has_exited(process))
		result = agent_signal(sandbox_of(process)->agent, process->number, signal,
				      flags | (assured ? AGENT_SIGNAL_BRIEF : 0), err);
	/* A write-back kills the leader, without which the guest would not have found the group. */
	if (signal == SIGKILL && group && result == 0)
		write_back_kill(process->container, process->number);
	if (result == 0 || killed || assured || (all && has_exited(process)))
		return 0;
	return result == -ESRCH || has_exited(process) ? container_refuse_gone(err) : result;
}

int process_resize(struct process *process, uint16_t rows, uint16_t columns, struct bh_err *err)
{
	if (check_in_guest(process, err) < 0)
		return bh_err_result(err);
	if (has_exited(process))
		return container_refuse_gone(err);
	return agent_resize(sandbox_of(process)->agent, process->number, rows, columns, err);
}

/* Runs after every kill, since the log's file system may hang. */
static void audit_exit(struct process *process)
{
	struct sandbox *sandbox = sandbox_of(process);
	struct audit_event event = { AUDIT_TIMEOUT, process->container->id, process->number };
	bool timed_out;

	pthread_mutex_lock(&sandbox->lock);
	timed_out = process->timed_out;
	event.status = process->status;
	pthread_mutex_unlock(&sandbox->lock);
	if (timed_out)
		audit_record(sandbox_audit(sandbox), &event);
	event.kind = AUDIT_EXIT;
	audit_record(sandbox_audit(sandbox), &event);
}

void process_end(struct process *process)
{
	struct sandbox *sandbox = sandbox_of(process);
	bh_auto(bh_fds_close) struct bh_fds kept = { 0 }; /* they outlast the kill */
	unsigned flags = AGENT_SIGNAL_BRIEF;
	bool ended, launching, in_guest, alive, saved;
	struct bh_err ignored; /* it counts as killed in any case */

	pthread_mutex_lock(&sandbox->lock);
	ended = process->ended;
	launching = process->launching;
	in_guest = process->in_guest;
	alive = in_guest && !process->exited && !process->killed;
	saved = sandbox->failure.reason == BH_REASON_PAUSED;
	flags |= process->owns_group ? AGENT_SIGNAL_GROUP : 0;
	kept = process->kept_streams;
	process->kept_streams.count = 0;
	process->ended = true;
	process->container->cancelled |= process_is_init(process);
	pthread_cond_broadcast(&sandbox->changed);
	pthread_mutex_unlock(&sandbox->lock);
	if (ended)
		return;

	if (alive)
		process_signal(process, SIGKILL, flags, &ignored);
	else if (!in_guest && !launching)
		streams_abandon(process);
	process_report_exit(process, &(struct process_exit){ 128 + SIGKILL });
	if (in_guest && !saved && !(process_is_init(process) && process->container->for_commands))
		audit_exit(process);
}

bool process_remove(struct process *process)
{
	process_end(process);
	return process_delist(process);
}
