/*
 * A process's stdio, between the guest and its stand-in. The supervisor copies none of it: it
 * connects the streams, and tells the stand-in at which offsets in them something is to happen.
 * Those offsets are the guest's word, and can only make a stand-in wait or stop copying.
 */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/message.h"
#include "sandbox/internal.h"

#define OUTPUTS_MAX 2

static void name_streams(struct process *process, bool one_output)
{
	uint32_t port = FIRST_STDIO_PORT + process->number * PORTS_PER_PROCESS;

	agent__stdio__init(&process->stdio);
	process->stdio.stdin_port = port;
	process->stdio.stdout_port = port + 1;
	process->stdio.stderr_port = port + 2;
	process->stdio.has_stderr_port = !one_output;
}

/* A stream that the VM dropped would read as one with no output. A new VM has room for certain. */
static int connect_stream(const struct process *process, uint32_t port, struct bh_err *err)
{
	struct vm *vm = process->container->sandbox->vm;

	return process->number == 1 ? vm_connect(vm, port, AGENT__PORT__PORT_STDIO, true, err)
				    : vm_connect_checked(vm, port, AGENT__PORT__PORT_STDIO, err);
}

int streams_attach(struct process *process, bool joined_output, struct bh_err *err)
{
	uint32_t flags = joined_output ? STANDIN_JOINED_OUTPUT : 0;
	struct sandbox *sandbox = process->container->sandbox;
	bh_auto(bh_fds_close) struct bh_fds streams = { 0 };
	struct bh_fds all = { .count = STANDIN_FD_STDIN };
	int result;

	name_streams(process, process->mode.terminal || joined_output);
	all.fd[STANDIN_FD_MOUNTS] = process->container->tree->namespace_fd;
	all.fd[STANDIN_FD_NETWORK] = sandbox->network_fd;
	while (streams.count < (process->stdio.has_stderr_port ? 3 : 2)) {
		int fd = connect_stream(process, process->stdio.stdin_port + streams.count, err);

		if (fd < 0)
			return guest_explain(sandbox, err);
		streams.fd[streams.count++] = all.fd[all.count++] = fd;
	}
	result = standin_send(process->link_fd, STANDIN_ATTACH, flags, NULL, &all);
	return result < 0 ? bh_fail(err, -result, "reach the stand-in") : 0;
}

/* Needs the lock. Returns 0 or -errno. */
static int send_mark(const struct process *process, enum standin_mark mark,
		     const Agent__OutputOffsets *at)
{
	char text[64];

	snprintf(text, sizeof(text), "%" PRIu64 " %" PRIu64,
		 at->has_stdout_bytes ? at->stdout_bytes : STANDIN_NO_OFFSET,
		 at->has_stderr_bytes ? at->stderr_bytes : STANDIN_NO_OFFSET);
	return standin_send(process->link_fd, STANDIN_MARK, mark, text, NULL);
}

/* Sends one mark for each exit or suspension, so that a guest cannot fill the link with them. */
void streams_mark_event(struct sandbox *sandbox, const Agent__Event *event)
{
	bh_guard(&sandbox->lock);
	struct process *process = process_find(sandbox, event->process);

	if (!process || process->exited || !event->output)
		return;
	if (event->kind == AGENT__EVENT__KIND__EXIT &&
	    process->number != process->container->number)
		send_mark(process, STANDIN_MARK_EXIT, event->output);
	if (event->kind == AGENT__EVENT__KIND__STOP && process->mode.suspendable &&
	    !process->suspended) {
		process->suspended = true;
		send_mark(process, STANDIN_MARK_STOP, event->output);
	}
}

void streams_hand_over(struct process *process, struct bh_fds *fds)
{
	struct sandbox *sandbox = process->container->sandbox;
	struct bh_fds *kept = &process->background_streams;
	bh_guard(&sandbox->lock);
	const struct process *heir = process_find(sandbox, process->container->number);

	if (heir && heir != process && fds->count == 2 && kept->count < OUTPUTS_MAX &&
	    !process->background_cut &&
	    standin_send(heir->link_fd, STANDIN_ADOPT, 0, NULL, fds) == 0)
		kept->fd[kept->count++] = bh_take_fd(&fds->fd[0]);
}

void streams_await_background(struct process *process)
{
	for (size_t i = 0; i < process->background_streams.count; i++)
		bh_wait_fd(process->background_streams.fd[i], POLLRDHUP, BH_FOREVER);
}

void streams_cut_background(struct process *process)
{
	process->background_cut = true;
	for (size_t i = 0; i < process->background_streams.count; i++)
		shutdown(process->background_streams.fd[i], SHUT_RDWR);
}

void sandbox_end_output(struct sandbox *sandbox, uint32_t number, int grace_ms)
{
	int64_t deadline_ms = bh_deadline_ms(grace_ms);
	bh_guard(&sandbox->lock);
	struct process *process;

	while (process_find(sandbox, number) &&
	       bh_cond_wait(&sandbox->changed, &sandbox->lock, deadline_ms))
		continue;
	process = process_find(sandbox, number);
	if (process)
		streams_cut_background(process);
}

void streams_note_flushed(struct process *process, bool whole)
{
	struct sandbox *sandbox = process->container->sandbox;
	bh_guard(&sandbox->lock);

	process->flush = whole ? FLUSH_DONE : FLUSH_STALLED;
	pthread_cond_broadcast(&sandbox->changed);
}

static int await_flush(struct container *container, const Agent__OutputOffsets *at,
		       struct bh_err *err)
{
	struct sandbox *sandbox = container->sandbox;
	bh_guard(&sandbox->lock);
	struct process *process = process_find(sandbox, container->number);

	if (!process || send_mark(process, STANDIN_MARK_FLUSH, at) < 0)
		return bh_refuse_because(err, BH_REASON_STOPPED, ESRCH,
					 "the container has stopped");
	process->flush = FLUSH_PENDING;
	while (process && process->flush == FLUSH_PENDING) {
		pthread_cond_wait(&sandbox->changed, &sandbox->lock);
		process = process_find(sandbox, container->number);
	}
	if (!process)
		return bh_refuse_because(err, BH_REASON_STOPPED, ESRCH,
					 "the container has stopped");
	if (process->flush == FLUSH_STALLED)
		return bh_refuse(err, EBUSY,
				 "the container has output that nobody is reading, and that would "
				 "be lost: read it, or use --leave-running");
	return 0;
}

/* Fails if there is input in it. */
static int get_backlog(struct container *container, Agent__StdioBacklog **out, struct bh_err *err)
{
	if (agent_backlog(container->sandbox->agent, container->number, out, err) < 0)
		return bh_err_result(err);
	if ((*out)->unread_input)
		return bh_refuse(err, EBUSY,
				 "the container has input that it has not read, and that would be "
				 "lost: wait until it has, or use --leave-running");
	return 0;
}

int streams_flush(struct container *container, struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__StdioBacklog *before = NULL;
	bh_auto(bh_message_freep) Agent__StdioBacklog *after = NULL;

	if (get_backlog(container, &before, err) < 0 ||
	    await_flush(container, before->output, err) < 0)
		return bh_err_result(err);
	return get_backlog(container, &after, err); /* input may have come during the wait */
}
