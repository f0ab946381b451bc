#include "agent/container/process.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <utlist.h>

#include "agent/stream.h"
#include "base/alloc.h"
#include "base/process.h"

static struct process *processes;

struct process *process_new(uint32_t number, const Agent__Stdio *stdio)
{
	struct process *process = bh_new(struct process);

	process->number = number;
	process->pidfd = process->control.fd = process->terminal_fd = -1;
	process->streams[STDIN_FILENO] = stream_claim(stdio->stdin_port, STREAM_INPUT);
	process->streams[STDOUT_FILENO] = stream_claim(stdio->stdout_port, STREAM_OUTPUT);
	if (stdio->has_stderr_port)
		process->streams[STDERR_FILENO] = stream_claim(stdio->stderr_port, STREAM_OUTPUT);
	DL_APPEND(processes, process);
	return process;
}

void process_free(struct process *process)
{
	if (!process)
		return;
	for (size_t i = 0; i < bh_countof(process->streams); i++)
		if (process->streams[i])
			stream_release(process->streams[i]);
	agent_child_forget(&process->child);
	bh_loop_close(agent_loop, &process->control);
	bh_closep(&process->pidfd);
	bh_closep(&process->terminal_fd);
	DL_DELETE(processes, process);
	free(process);
}

struct process *process_find(uint32_t number, struct bh_err *err)
{
	struct process *process;

	DL_FOREACH(processes, process)
		if (process->number == number && process->pidfd >= 0)
			return process;
	bh_err_set(err, ESRCH, false, "no such process");
	return NULL;
}

int process_start(struct process *process, struct bh_err *err)
{
	ssize_t sent = bh_send(process->control.fd, "", 1, NULL, 0);

	return sent < 0 ? bh_refuse_because(err, BH_REASON_STOPPED, EBUSY,
					    "the container has stopped")
			: 0;
}

Agent__OutputOffsets process_output_offsets(struct process *process)
{
	Agent__OutputOffsets offsets = AGENT__OUTPUT_OFFSETS__INIT;

	offsets.has_stdout_bytes = true;
	offsets.stdout_bytes = stream_offset(process->streams[STDOUT_FILENO]);
	offsets.has_stderr_bytes = process->streams[STDERR_FILENO] != NULL;
	if (offsets.has_stderr_bytes)
		offsets.stderr_bytes = stream_offset(process->streams[STDERR_FILENO]);
	return offsets;
}

static bool disown_if_open(struct stream **stream, uint32_t container, uint64_t *offset)
{
	if (!*stream || !stream_has_writers(*stream))
		return false;
	*offset = stream_offset(*stream);
	stream_disown(bh_take(stream), container);
	return true;
}

/* Its streams end with it, and a job that shares its stdin must not take a part for the whole. */
static Agent__OutputOffsets leave_no_stream(struct process *process)
{
	Agent__OutputOffsets offsets = process_output_offsets(process);

	offsets.has_read_input_bytes = process->confirms_input;
	if (process->confirms_input)
		offsets.read_input_bytes = stream_read_bytes(process->streams[STDIN_FILENO]);
	if (stream_is_under_way(process->streams[STDIN_FILENO]))
		stream_cut_off(process->streams[STDIN_FILENO]);
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
		if (process->streams[fd] && stream_has_writers(process->streams[fd]))
			stream_release_and_discard(bh_take(&process->streams[fd]));
	return offsets;
}

Agent__OutputOffsets process_disown_output(struct process *process, uint32_t container)
{
	Agent__OutputOffsets offsets = AGENT__OUTPUT_OFFSETS__INIT;

	if (process->discards_late_output)
		return leave_no_stream(process);
	offsets.has_stdout_bytes =
		disown_if_open(&process->streams[STDOUT_FILENO], container, &offsets.stdout_bytes);
	offsets.has_stderr_bytes =
		disown_if_open(&process->streams[STDERR_FILENO], container, &offsets.stderr_bytes);
	return offsets;
}

static void end_launch(struct process *process, const struct bh_err *err)
{
	bh_loop_close(agent_loop, &process->control);
	process->ops->launched(process, err);
}

static void follow_fork(struct process *process, pid_t pid, int pidfd)
{
	bh_closep(&process->pidfd);
	process->pidfd = pidfd;
	if (bh_process_signal(pidfd, 0) < 0) /* reaped already: its parent's exit stands for it */
		return;
	agent_child_forget(&process->child);
	process->child.pid = pid;
	agent_child_watch(&process->child);
	bh_send(process->control.fd, "", 1, NULL, 0);
}

static void attach_terminal(struct process *process, int master_fd)
{
	process->terminal_fd = master_fd;
	stream_attach(process->streams[STDIN_FILENO], fcntl(master_fd, F_DUPFD_CLOEXEC, 0));
	stream_attach(process->streams[STDOUT_FILENO], fcntl(master_fd, F_DUPFD_CLOEXEC, 0));
}

static void take_report(struct process *process, const struct launch_report *report, int *fd)
{
	switch (report->kind) {
	case LAUNCH_FORKED:
		follow_fork(process, report->pid, bh_take_fd(fd));
		break;
	case LAUNCH_TERMINAL:
		attach_terminal(process, bh_take_fd(fd));
		break;
	case LAUNCH_READY:
		process->ready = true;
		if (process->ops->ready)
			process->ops->ready(process);
		break;
	case LAUNCH_FAILED:
		end_launch(process, &report->err);
		break;
	}
}

/* Ends a launch whose socket has closed, because the program started or the process died. */
static void take_end_of_reports(struct process *process)
{
	struct bh_err err;

	bh_err_set(&err, EIO, false, "the process was killed before its program started");
	end_launch(process, process->ready ? NULL : &err);
}

static void read_reports(struct process *process)
{
	while (process->control.fd >= 0) {
		bh_auto(bh_fds_close) struct bh_fds fds = { .fd = { -1 } };
		struct launch_report report;
		ssize_t size = bh_receive(process->control.fd, &report, sizeof(report), &fds,
					  MSG_DONTWAIT);

		if (size == -EAGAIN)
			return;
		if (size == sizeof(report))
			take_report(process, &report, &fds.fd[0]);
		else
			take_end_of_reports(process);
	}
}

static void control_ready(struct bh_watch *watch, uint32_t events)
{
	read_reports(bh_container_of(watch, struct process, control));
}

static void child_exited(struct agent_child *child, int status)
{
	struct process *process = bh_container_of(child, struct process, child);

	read_reports(process);
	if (child->pid > 0) /* it forked, and the child is the one that counts */
		return;
	if (process->control.fd >= 0)
		take_end_of_reports(process);
	process->ops->exited(process, status);
}

static void child_stopped(struct agent_child *child)
{
	struct process *process = bh_container_of(child, struct process, child);

	if (process->ops->stopped)
		process->ops->stopped(process);
}

/*
 * Makes the stdio pipes. The process's user owns them, so that it can reopen them as /dev/stdout.
 */
static int open_pipes(struct process *process, uid_t uid, struct bh_fds *far_ends,
		      struct bh_err *err)
{
	for (int i = STDIN_FILENO; i <= STDERR_FILENO && process->streams[i]; i++) {
		int ends[2], far = i == STDIN_FILENO ? 0 : 1;
		struct stat status;

		if (pipe2(ends, O_CLOEXEC) < 0)
			return bh_fail(err, errno, "create a pipe");
		far_ends->fd[far_ends->count++] = ends[far];
		stream_attach(process->streams[i], ends[!far]);
		if (fchown(ends[far], uid, -1) < 0 || fstat(ends[far], &status) < 0)
			return bh_fail(err, errno, "chown a pipe");
		process->pipe_inodes[i] = status.st_ino;
	}
	if (process->confirms_input) {
		int fd = fcntl(far_ends->fd[STDIN_FILENO], F_DUPFD_CLOEXEC, 0);

		if (fd < 0)
			return bh_fail(err, errno, "keep a pipe");
		stream_confirm_reads(process->streams[STDIN_FILENO], fd);
	}
	if (!process->streams[STDERR_FILENO])
		far_ends->fd[STDERR_FILENO] = far_ends->fd[STDOUT_FILENO];
	return 0;
}

int process_launch(struct process *process, struct launch *launch, uid_t stdio_uid,
		   struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds stdio = { .fd = { -1, -1, -1 } };
	bh_auto(bh_closep) int far_end = -1;
	int pair[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return bh_fail(err, errno, "create a socket pair");
	process->control = (struct bh_watch){ .fd = pair[0], .ready = control_ready };
	launch->control_fd = far_end = pair[1];
	if (bh_loop_add(agent_loop, &process->control, EPOLLIN, err) < 0 ||
	    (!launch->process->terminal && open_pipes(process, stdio_uid, &stdio, err) < 0))
		return bh_err_result(err);
	memcpy(launch->stdio_fds, stdio.fd, sizeof(launch->stdio_fds));
	pid = launch_start(launch, &process->pidfd, err);
	if (pid < 0)
		return pid;
	process->child = (struct agent_child){ .pid = pid,
					       .exited = child_exited,
					       .stopped = child_stopped };
	agent_child_watch(&process->child);
	return 0;
}
