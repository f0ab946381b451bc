#include "agent/service.h"

#include <signal.h>

#include "agent/boot/boot.h"
#include "agent/checkpoint/dump.h"
#include "agent/container/container.h"
#include "agent/container/inspect.h"
#include "agent/container/terminal.h"
#include "agent/events.h"
#include "agent/hold.h"
#include "agent/stream.h"
#include "base/message.h"
#include "base/process.h"
#include "oci/cgroup_files.h"

static struct agent_listener stdio_listener = { AGENT__PORT__PORT_STDIO, streams_connect };

int service_listen_for_stdio(struct bh_err *err)
{
	return agent_listen(&stdio_listener, err);
}

static int handle_setup(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return guest_setup(request, err);
}

static int handle_abandon(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__Stdio *stdio = message;

	agent_accept_all(
		&stdio_listener); /* one that came before this call would be kept for good */
	streams_abandon(stdio->stdin_port);
	streams_abandon(stdio->stdout_port);
	streams_abandon(stdio->stderr_port);
	return 0;
}

/* A monitor passes other signals on by itself, and the program is to get each only once. */
static int signal_group(const struct process *process, int signal)
{
	pid_t job = process->monitored ? tcgetpgrp(process->terminal_fd) : 0;
	int result = 0;

	if (job <= 0 || signal == SIGKILL || signal == SIGCONT)
		result = killpg(process->child.pid, signal) < 0 ? -errno : 0;
	if (job > 0 && killpg(job, signal) < 0)
		bh_process_signal(process->pidfd, signal);
	return result;
}

static int handle_signal(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__SignalRequest *request = message;
	struct agent_container *container = container_find(request->process, err);
	struct process *process;
	int result;

	if (container && net_drain_signal(&container->drain, (int)request->signal) && !request->all)
		return 0;
	if (request->all)
		return container ? group_signal(&container->group, (int)request->signal, err)
				 : bh_err_result(err);
	process = process_find(request->process, err);
	if (!process)
		return bh_err_result(err);
	if (request->signal == SIGKILL && process->discards_late_output)
		stream_cut_off(process->streams[STDIN_FILENO]);
	if (request->group)
		result = signal_group(process, (int)request->signal);
	else
		result = bh_process_signal(process->pidfd, (int)request->signal);
	return result < 0 ? bh_fail(err, -result, "send signal %u", request->signal) : 0;
}

static int handle_resize(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__ResizeRequest *request = message;
	struct process *process = process_find(request->process, err);

	if (!process)
		return bh_err_result(err);
	if (process->terminal_fd < 0)
		return bh_refuse(err, EINVAL, "the process has no terminal");
	return terminal_resize(process->terminal_fd, request->rows, request->columns, err);
}

static int handle_backlog(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__ContainerRef *request = message;
	struct process *process = process_find(request->container, err);
	Agent__StdioBacklog backlog = AGENT__STDIO_BACKLOG__INIT;
	Agent__OutputOffsets output;

	if (!process)
		return bh_err_result(err);
	output = process_output_offsets(process);
	backlog.output = &output;
	backlog.unread_input = stream_has_unread_input(process->streams[STDIN_FILENO]);
	return ttrpc_reply(call, &backlog);
}

static int update_in_job(const void *message, void **reply, struct bh_err *err)
{
	const Agent__UpdateRequest *request = message;

	return cgroup_apply_v2(container_find(request->container, err)->group.fd,
			       request->resources, err);
}

/*
 * Updates the limits in a job, because a lower memory limit reclaims, which may wait for the share.
 */
static int handle_update(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__UpdateRequest *request = message;
	struct agent_container *container = container_find(request->container, err);
	struct agent_job job = { .run = update_in_job, .argument = request };

	if (!container)
		return bh_err_result(err);
	job.keep_fd = container->group.fd;
	return agent_job_answer(call, &job, err);
}

static int handle_stats(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__ContainerRef *request = message;
	struct agent_container *container = container_find(request->container, err);
	bh_auto(bh_message_freep) Agent__ContainerStats *stats = NULL;

	if (!container)
		return bh_err_result(err);
	stats = inspect_stats(container->group.fd);
	return ttrpc_reply(call, stats);
}

static int list_in_job(const void *argument, void **reply, struct bh_err *err)
{
	const struct agent_container *container = argument;

	*reply = inspect_processes(container->group.fd,
				   container->init ? container->init->child.pid : 0);
	return 0;
}

static int handle_processes(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__ContainerRef *request = message;
	struct agent_container *container = container_find(request->container, err);
	struct agent_job job = { list_in_job, container, &agent__process_list__descriptor };

	if (!container)
		return bh_err_result(err);
	job.keep_fd = container->group.fd;
	return agent_job_answer(call, &job, err);
}

static const struct ttrpc_method methods[] = {
	{ "Setup", handle_setup },
	{ "NextEvents", events_next },
	{ "Create", container_handle_create },
	{ "Start", container_handle_start },
	{ "Exec", container_handle_exec },
	{ "Delete", container_handle_delete },
	{ "Signal", handle_signal },
	{ "Resize", handle_resize },
	{ "Backlog", handle_backlog },
	{ "Pause", container_handle_pause },
	{ "Resume", container_handle_resume },
	{ "Update", handle_update },
	{ "Stats", handle_stats },
	{ "Processes", handle_processes },
	{ "Dump", dump_begin },
	{ "EndDump", dump_end },
	{ "CancelDump", dump_cancel },
	{ "TakeCriuLog", dump_take_log },
	{ "Abandon", handle_abandon },
	{ "Hold", hold_begin },
	{ "Sync", hold_sync },
	{ "Release", hold_release },
	{ "Attach", hold_attach },
	{ "PutFile", hold_put_file },
	{ 0 },
};

static const struct ttrpc_service rpc = { .descriptor = &agent__agent__descriptor,
					  .methods = methods };

const struct agent_service container_service = { .rpc = &rpc };
