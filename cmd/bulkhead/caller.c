#include "caller.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include "base/file.h"
#include "base/message.h"
#include "base/process.h"
#include "base/unix_socket.h"
#include "supervisor/client.h"

static int check_args(const struct caller_args *args, bool terminal, struct bh_err *err)
{
	if (args->preserve_fds != 0)
		return bh_refuse(err, ENOTSUP,
				 "--preserve-fds: descriptors cannot enter a virtual machine");
	if (terminal && args->detach && !args->console_socket)
		return bh_refuse(
			err, EINVAL,
			"cannot allocate tty if bulkhead will detach without setting console socket");
	if (args->console_socket && !(terminal && args->detach))
		return bh_refuse(
			err, EINVAL,
			"cannot use console socket if bulkhead will not detach or allocate tty");
	return 0;
}

static void inherit_size(Oci__Process *process)
{
	struct winsize size;

	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		if (ioctl(fd, TIOCGWINSZ, &size) < 0 || size.ws_row == 0)
			continue;
		if (!process->console_size)
			process->console_size = bh_message_new(&oci__console_size__descriptor);
		process->console_size->has_height = process->console_size->has_width = true;
		process->console_size->height = size.ws_row;
		process->console_size->width = size.ws_col;
		return;
	}
}

int caller_open(struct caller *caller, const struct caller_args *args, Oci__Process *process,
		struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1;

	caller->args = args;
	if (check_args(args, process->terminal, err) < 0)
		return bh_err_result(err);
	if (args->console_socket) {
		fd = terminal_open_pty(process->console_size, &caller->master_fd, err);
		if (fd < 0)
			return bh_err_result(err);
		return standin_spawn((int[]){ fd, fd, fd }, process, &caller->standin, err);
	}
	if (process->terminal)
		inherit_size(process);
	fd = terminal_open_input(&caller->terminal, process, args->detach, err);
	if (fd < 0)
		return bh_err_result(err);
	caller->options.has_bare_newlines = caller->options.bare_newlines =
		caller->terminal.bare_newlines;
	return standin_spawn((int[]){ fd, STDOUT_FILENO, STDERR_FILENO }, process, &caller->standin,
			     err);
}

static int send_descriptor(const char *path, const char *name, int sent_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int socket_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	bh_auto(bh_closep) int path_fd = open(path, O_PATH | O_CLOEXEC);
	struct sockaddr_un address = bh_unix_address_at(path_fd, "");
	ssize_t sent;

	if (socket_fd < 0 || path_fd < 0 ||
	    connect(socket_fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		return bh_fail(err, errno, "dial unix %s", path);
	sent = bh_send(socket_fd, name, strlen(name), &(struct bh_fds){ 1, { sent_fd } }, 0);
	return sent < 0 ? bh_fail(err, (int)-sent, "send a descriptor to %s", path) : 0;
}

int caller_announce(struct caller *caller, struct bh_err *err)
{
	const struct caller_args *args = caller->args;
	char text[32] = "/dev/ptmx";

	if (args->console_socket) {
		ptsname_r(caller->master_fd, text, sizeof(text));
		if (send_descriptor(args->console_socket, text, caller->master_fd, err) < 0)
			return bh_err_result(err);
	}
	if (args->pidfd_socket &&
	    send_descriptor(args->pidfd_socket, "standard", caller->standin.pidfd, err) < 0)
		return bh_err_result(err);
	snprintf(text, sizeof(text), "%d", caller->standin.pid); /* callers do not trim a newline */
	if (args->pid_file &&
	    bh_replace_file(AT_FDCWD, args->pid_file, text, strlen(text), 0666, err))
		return bh_err_result(err);
	return 0;
}

int caller_take_foreground(struct caller *caller, const struct state *state, enum caller_job job,
			   struct bh_err *err)
{
	sigset_t forwarded;

	if (caller->args->detach)
		return 0;
	caller->state = state;
	caller->job = job;
	sigfillset(&forwarded);
	sigdelset(&forwarded, SIGCHLD);
	caller->signal_fd = signalfd(-1, &forwarded, SFD_CLOEXEC);
	if (caller->signal_fd < 0)
		return bh_fail(err, errno, "catch signals");
	sigprocmask(SIG_BLOCK, &forwarded, NULL);
	terminal_take(&caller->terminal);
	return 0;
}

static void signal_job(const struct caller *caller, int signal)
{
	Supervisor__V1__KillGroupRequest group = SUPERVISOR__V1__KILL_GROUP_REQUEST__INIT;
	Supervisor__V1__KillRequest all = SUPERVISOR__V1__KILL_REQUEST__INIT;
	struct bh_err ignored; /* it is ending */

	all.signal = group.signal = signal;
	all.has_all = all.all = true;
	group.standin_pid = caller->standin.pid;
	if (caller->job == CALLER_JOB_EXEC)
		supervisor_call(caller->state->dir_fd, "KillGroup", &group, NULL, NULL, &ignored);
	else
		supervisor_call(caller->state->dir_fd, "Kill", &all, NULL, NULL, &ignored);
}

/*
 * Stops us with a signal's default action, and continues the job when we are continued. Where no
 * shell could continue us, the kernel discards the signal.
 */
static void suspend(struct caller *caller, int signal)
{
	sigset_t set;

	terminal_release(&caller->terminal);
	sigemptyset(&set);
	sigaddset(&set, signal);
	raise(signal);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	sigprocmask(SIG_BLOCK, &set, NULL);

	sigemptyset(&set);
	sigaddset(&set, SIGCONT);
	sigtimedwait(&set, NULL, &(struct timespec){ 0 }); /* the job is to get only one */
	terminal_take(&caller->terminal);
	signal_job(caller, SIGCONT);
}

static void pass_on(struct caller *caller, const struct signalfd_siginfo *info)
{
	int signal = (int)info->ssi_signo;
	bool stops = signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;

	if (stops && terminal_exists()) {
		signal_job(caller, SIGSTOP);
		suspend(caller, signal);
	} else if (signal != SIGWINCH || !terminal_copy_size(&caller->terminal)) {
		bh_process_signal(caller->standin.pidfd, signal);
	}
}

int caller_wait(struct caller *caller, struct bh_err *err)
{
	struct pollfd watched[2 + TERMINAL_POLL_COUNT] = {
		{ .fd = caller->standin.pidfd, .events = POLLIN },
		{ .fd = caller->signal_fd, .events = POLLIN },
	};
	struct pollfd *terminal = &watched[2];
	struct signalfd_siginfo info;
	int status;

	if (caller->args->detach)
		return 0;
	while (TEMP_FAILURE_RETRY(poll(watched, bh_countof(watched),
				       terminal_prepare_poll(&caller->terminal, terminal))) >= 0 &&
	       !watched[0].revents) {
		if (watched[1].revents &&
		    read(caller->signal_fd, &info, sizeof(info)) == sizeof(info))
			pass_on(caller, &info);
		else
			terminal_relay(&caller->terminal, terminal);
	}
	status = bh_process_reap(caller->standin.pidfd);
	terminal_release(&caller->terminal);
	return status < 0 ? bh_fail(err, -status, "wait for the stand-in") : status;
}

void caller_close(struct caller *caller)
{
	terminal_close(&caller->terminal);
	standin_close(&caller->standin);
	bh_closep(&caller->master_fd);
	bh_closep(&caller->signal_fd);
}
