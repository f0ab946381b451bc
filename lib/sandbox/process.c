/* Ties each process in the guest to its stand-in. */
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "protocol/vm.h"
#include "sandbox/internal.h"
#include "sandbox/writeback.h"

#define NUMBER_MAX ((UINT32_MAX - FIRST_STDIO_PORT) / PORTS_PER_PROCESS - 1)

/* Beyond these the vsock device would drop a process's streams, and tell nobody. */
#define PROCESSES_MAX ((VSOCK_CONNECTIONS_MAX - VSOCK_ACCEPTED_MAX) / PORTS_PER_PROCESS - 1)

#define TIMEOUT_STATUS 124 /* as from timeout(1) */

#define STANDIN_START_MS 60000

uint32_t process_next_number(struct sandbox *sandbox)
{
	bh_guard(&sandbox->lock);

	return ++sandbox->last_number;
}

struct process *process_find(struct sandbox *sandbox, uint32_t number)
{
	struct process *process;

	DL_SEARCH_SCALAR(sandbox->processes, process, number, number);
	return process;
}

/* The agent keeps a stream until a request names it. A first container takes its guest along. */
static void abandon_streams(const struct process *process)
{
	struct sandbox *sandbox = process->container->sandbox;
	struct bh_err ignored;

	if (process->stdio.stdin_port && process->number != sandbox->first->number)
		agent_abandon(sandbox->agent, &process->stdio, &ignored);
}

void process_free(struct process *process)
{
	struct sandbox *sandbox;

	if (!process)
		return;
	if (!process->followed)
		abandon_streams(process);
	sandbox = process->container->sandbox;
	pthread_mutex_lock(&sandbox->lock);
	standin_send(process->link_fd, STANDIN_EXIT, 128 + SIGKILL, NULL, NULL);
	standin_send(process->link_fd, STANDIN_HURRY, 0, NULL, NULL);
	close(process->link_fd);
	bh_fds_close(&process->background_streams);
	if (process->number == process->container->number)
		process->container->status = CONTAINER_STOPPED;
	DL_DELETE(sandbox->processes, process);
	pthread_cond_broadcast(&sandbox->changed);
	pthread_mutex_unlock(&sandbox->lock);

	container_release(process->container);
	free(process);
}

int process_new(struct container *container, uint32_t number, struct standin *standin,
		struct process_stdio stdio, struct process **out, struct bh_err *err)
{
	bh_auto(process_freep) struct process *process = bh_new(struct process);
	struct sandbox *sandbox = container->sandbox;
	const struct process *other;
	int count;

	process->container = container_hold(container);
	process->number = number;
	process->standin_pid = standin->pid;
	process->mode = stdio;
	process->link_fd = bh_take_fd(&standin->link_fd);
	pthread_mutex_lock(&sandbox->lock);
	process->earlier_losses = container->reported_losses;
	DL_APPEND(sandbox->processes, process);
	DL_COUNT(sandbox->processes, other, count);
	pthread_mutex_unlock(&sandbox->lock);

	if (count > PROCESSES_MAX)
		return bh_refuse(err, EAGAIN,
				 "a sandbox runs at most %d containers and execs at once",
				 PROCESSES_MAX);
	if (number > NUMBER_MAX)
		return bh_refuse(err, EOVERFLOW,
				 "this sandbox has run all the processes that it can");
	if (resources_adopt(sandbox->resources, standin->pid, err) < 0 ||
	    streams_attach(process, standin->joined_output, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&process);
	return 0;
}

int process_await_standin(struct process *process, struct bh_err *err)
{
	struct standin_message message;

	if (bh_wait_fd(process->link_fd, POLLIN, STANDIN_START_MS) < 0 ||
	    !standin_receive(process->link_fd, &message, NULL) || message.type != STANDIN_READY)
		return bh_refuse(err, ECHILD, "the stand-in did not start");
	if (message.value == 0)
		return 0;
	bh_defang(message.text);
	return bh_refuse(err, EIO, "start the stand-in: %s", message.text);
}

/* Needs the lock. A second verdict is for the stand-in to weigh, if output is still on its way. */
static void conclude(struct process *process, int status, const char *failure)
{
	if (process->timed_out)
		status = TIMEOUT_STATUS;
	if (!process->exited)
		process->status = status;
	process->exited = true;
	if (process->number == process->container->number)
		process->container->status = CONTAINER_STOPPED;
	standin_send(process->link_fd, STANDIN_EXIT, status, process->followed ? failure : NULL,
		     NULL);
}

void process_report_exit(struct sandbox *sandbox, uint32_t number, int status, const char *failure)
{
	bh_guard(&sandbox->lock);
	struct process *process;

	DL_FOREACH(sandbox->processes, process)
		if (number == 0 || (process->number == number && !process->exited))
			conclude(process, status, failure);
	pthread_cond_broadcast(&sandbox->changed);
}

static bool is_live(struct sandbox *sandbox, uint32_t number)
{
	bh_guard(&sandbox->lock);
	const struct process *process = process_find(sandbox, number);

	return process && !process->exited;
}

/* False if there is no stand-in left to hurry. */
static bool hurry(struct sandbox *sandbox, uint32_t number)
{
	bh_guard(&sandbox->lock);
	const struct process *process = process_find(sandbox, number);

	return process && standin_send(process->link_fd, STANDIN_HURRY, 0, NULL, NULL) == 0;
}

/* Records whether the caller has a job stopped. The guest's word of a stop is no news then. */
static void note_job_control(struct sandbox *sandbox, uint32_t number, int signal)
{
	bh_guard(&sandbox->lock);
	struct process *process = process_find(sandbox, number);

	if (process && (signal == SIGSTOP || signal == SIGCONT))
		process->suspended = signal == SIGSTOP;
}

static int send_signal(struct sandbox *sandbox, uint32_t number, int signal, bool all,
		       struct bh_err *err)
{
	bool killed = signal == SIGKILL && (all || is_live(sandbox, number)) &&
		      write_back_kill(sandbox, number);
	bool hurried = signal == SIGKILL && hurry(sandbox, number);
	int result = -ESRCH;

	note_job_control(sandbox, number, signal);
	if (all || is_live(sandbox, number))
		result = agent_signal(
			sandbox->agent, number, signal,
			(all ? AGENT_SIGNAL_ALL : 0) | (hurried ? AGENT_SIGNAL_BRIEF : 0), err);
	/* SIGKILL needs no consent from the guest: the stand-in ends, and so does the container. */
	if (result == 0 || killed || hurried || (all && !is_live(sandbox, number)))
		return 0;
	if (result == -ESRCH || !is_live(sandbox, number))
		return bh_refuse_because(err, BH_REASON_STOPPED, ESRCH,
					 "the container has stopped");
	return result;
}

int sandbox_signal(struct sandbox *sandbox, uint32_t number, int signal, struct bh_err *err)
{
	return send_signal(sandbox, number, signal, false, err);
}

int container_signal(struct container *container, int signal, bool all, struct bh_err *err)
{
	return send_signal(container->sandbox, container->number, signal, all, err);
}

static uint32_t number_of_standin(struct sandbox *sandbox, pid_t standin_pid)
{
	bh_guard(&sandbox->lock);
	const struct process *process;

	DL_FOREACH(sandbox->processes, process)
		if (process->standin_pid == standin_pid && !process->exited)
			return process->number;
	return 0;
}

int container_signal_group(struct container *container, pid_t standin_pid, int signal,
			   struct bh_err *err)
{
	uint32_t number = number_of_standin(container->sandbox, standin_pid);

	if (number == 0)
		return bh_refuse(err, ESRCH, "the process has exited");
	return agent_signal(container->sandbox->agent, number, signal, AGENT_SIGNAL_GROUP, err);
}

int sandbox_resize(struct sandbox *sandbox, uint32_t number, uint16_t rows, uint16_t columns,
		   struct bh_err *err)
{
	if (!is_live(sandbox, number))
		return bh_refuse(err, ESRCH, "the process has exited");
	return agent_resize(sandbox->agent, number, rows, columns, err);
}

static void audit_process(const struct process *process, enum audit_kind kind)
{
	struct sandbox *sandbox = process->container->sandbox;
	struct audit_event event = { kind, container_id(process->container), process->number };

	pthread_mutex_lock(&sandbox->lock);
	event.status = process->exited ? process->status : 128 + SIGKILL;
	pthread_mutex_unlock(&sandbox->lock);
	audit_record(container_audit(process->container), &event);
}

/* The status is settled first, so that the guest has no say in it, and told after the write-back.
 */
static void time_out(struct process *process)
{
	struct sandbox *sandbox = process->container->sandbox;
	struct bh_err ignored;

	pthread_mutex_lock(&sandbox->lock);
	process->timed_out = true;
	pthread_mutex_unlock(&sandbox->lock);
	write_back_kill(sandbox, process->number);
	pthread_mutex_lock(&sandbox->lock);
	conclude(process, TIMEOUT_STATUS, NULL);
	pthread_cond_broadcast(&sandbox->changed);
	pthread_mutex_unlock(&sandbox->lock);
	container_signal(process->container, SIGKILL, true, &ignored);
	audit_process(process, AUDIT_TIMEOUT); /* last, since the log's file system may hang */
}

/* False once the stand-in has ended. */
static bool serve_message(struct process *process)
{
	struct sandbox *sandbox = process->container->sandbox;
	bh_auto(bh_fds_close) struct bh_fds fds = { 0 };
	struct standin_message message;
	struct bh_err ignored; /* as for a signal to a process that is just exiting */

	if (!standin_receive(process->link_fd, &message, &fds)) {
		sandbox_signal(sandbox, process->number, SIGKILL, &ignored);
		return false;
	}
	if (message.type == STANDIN_SIGNAL && message.value < NSIG)
		sandbox_signal(sandbox, process->number, (int)message.value, &ignored);
	else if (message.type == STANDIN_RESIZE)
		sandbox_resize(sandbox, process->number, message.value >> 16,
			       message.value & UINT16_MAX, &ignored);
	else if (message.type == STANDIN_HAND_OVER)
		streams_hand_over(process, &fds);
	else if (message.type == STANDIN_FLUSHED)
		streams_note_flushed(process, message.value == 0);
	return true;
}

static void *serve_standin(void *argument)
{
	bh_auto(process_freep) struct process *process = argument;
	int64_t timeout_s = enforcer_timeout_s(process->container->sandbox->enforcer);
	bool limited = timeout_s > 0 && process->number == process->container->number;
	int64_t deadline_ms = bh_deadline_ms(limited ? timeout_s * 1000 : BH_FOREVER);

	for (bool open = true; open;) {
		if (bh_left_ms(deadline_ms) == 0) {
			deadline_ms = BH_FOREVER;
			time_out(process);
		} else if (bh_wait_fd(process->link_fd, POLLIN, bh_left_ms(deadline_ms)) > 0) {
			open = serve_message(process);
		}
	}
	audit_process(process, AUDIT_EXIT);
	streams_await_background(process);
	return NULL;
}

int process_follow(struct process **process, struct bh_err *err)
{
	struct sandbox *sandbox = (*process)->container->sandbox;
	struct bh_err ignored;

	/* Until now a failure was for our caller to report. */
	pthread_mutex_lock(&sandbox->lock);
	(*process)->followed = true;
	pthread_mutex_unlock(&sandbox->lock);
	if (bh_thread_start(NULL, serve_standin, *process, err) < 0) {
		sandbox_signal(sandbox, (*process)->number, SIGKILL, &ignored);
		return bh_err_result(err);
	}
	*process = NULL;
	return 0;
}

/* Needs the lock. */
static bool any_left(struct sandbox *sandbox, const struct container *container)
{
	const struct process *process;

	DL_FOREACH(sandbox->processes, process)
		if (!container || process->container == container)
			return true;
	return false;
}

bool process_await_all(struct sandbox *sandbox, const struct container *container, int timeout_ms)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	bh_guard(&sandbox->lock);

	while (any_left(sandbox, container))
		if (!bh_cond_wait(&sandbox->changed, &sandbox->lock, deadline_ms))
			return false;
	return true;
}

void process_dismiss(struct sandbox *sandbox, const struct container *container)
{
	struct process *process;

	pthread_mutex_lock(&sandbox->lock);
	DL_FOREACH(sandbox->processes, process) {
		if (container && process->container != container)
			continue;
		shutdown(process->link_fd, SHUT_RD);
		streams_cut_background(process);
	}
	pthread_mutex_unlock(&sandbox->lock);
	/* An exec waits for the guest without a limit, and a guest may withhold its answer. */
	if (!process_await_all(sandbox, container, AGENT_TIMEOUT_MS))
		guest_stop(sandbox);
	process_await_all(sandbox, container, BH_FOREVER);
}

size_t container_standins(struct container *container, pid_t **out)
{
	bh_guard(&container->sandbox->lock);
	const struct process *process;
	size_t count = 0;

	*out = NULL;
	DL_FOREACH(container->sandbox->processes, process) {
		if (process->container != container || process->exited)
			continue;
		*out = bh_realloc(*out, count + 1, sizeof(pid_t));
		(*out)[count++] = process->standin_pid;
	}
	return count;
}
