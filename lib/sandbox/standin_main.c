/*
 * The stand-in itself. Its stdio is the caller's: it may be a file, and it may not be made
 * non-blocking, since others share it. So each stream has a thread that blocks.
 */
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/thread.h"
#include "jail/jail.h"
#include "sandbox/namespace.h"
#include "sandbox/standin.h"

#define COPY_SIZE (64 * BH_KIB)
#define HURRY_MS 5000
#define LAST_WORDS_MS 1000

static struct {
	bool terminal;
	int sockets[3]; /* the guest's ends of our stdio, by number */
	int signal_fd;
	int drained_fd; /* counts the output streams that have ended */
	uint64_t outputs_left;
	atomic_int write_error;
	int link_fd;	     /* -1 once the supervisor is gone */
	int64_t deadline_ms; /* for leaving, whatever is left undone */
	struct standin_message verdict;
} self = {
	.link_fd = STANDIN_LINK_FD,
	.deadline_ms = BH_FOREVER,
	.verdict = { .value = 128 + SIGKILL },
};

static const struct jail_syscall standin_syscalls[] = {
	JAIL_ALLOW(poll),
	JAIL_ALLOW(read),
	JAIL_ALLOW(recvmsg),
	JAIL_ALLOW(sendmsg),
	JAIL_ALLOW(shutdown),
	JAIL_ALLOW_IF(ioctl, 1, TIOCGWINSZ),
	JAIL_END,
};

/* Until either side ends. Returns -errno if it was a write that failed. */
static int copy(int from_fd, int to_fd)
{
	/* On the stack, stack-clash protection would touch every page of it. */
	bh_auto(bh_freep) uint8_t *bytes = bh_realloc(NULL, COPY_SIZE, 1);
	int result = 0;

	for (ssize_t got; result == 0 && (got = bh_read_some(from_fd, bytes, COPY_SIZE)) > 0;)
		result = bh_write_all(to_fd, bytes, got);
	return result;
}

static void *copy_input(void *unused)
{
	copy(STDIN_FILENO, self.sockets[STDIN_FILENO]);
	/* Not close: while the guest boots, that would withdraw the connection and what it holds.
	 */
	shutdown(self.sockets[STDIN_FILENO], SHUT_WR);
	if (!self.terminal)
		close(STDIN_FILENO); /* whoever writes to it learns that nobody reads */
	return NULL;
}

static void *copy_output(void *socket)
{
	int fd = (int)((int *)socket - self.sockets);
	int result = copy(self.sockets[fd], fd);

	/* A reader that left is no failure, and a terminal that was hung up says EIO. */
	if (result < 0 && result != -EPIPE && result != -ECONNRESET && !self.terminal)
		self.write_error = -result;
	close(self.sockets[fd]); /* if it was our reader that left, the process gets SIGPIPE */
	if (fd == STDOUT_FILENO && !self.terminal)
		close(fd); /* stderr stays open, for our last words */
	eventfd_write(self.drained_fd, 1);
	return NULL;
}

static void send_window_size(void)
{
	struct winsize size;

	for (int fd = 0; fd < 3; fd++) {
		if (ioctl(fd, TIOCGWINSZ, &size) < 0)
			continue;
		if (size.ws_row || size.ws_col)
			standin_send(STANDIN_LINK_FD, STANDIN_RESIZE,
				     (uint32_t)size.ws_row << 16 | size.ws_col, NULL, NULL);
		return;
	}
}

static int open_events(struct bh_err *err)
{
	sigset_t all;

	sigfillset(&all);
	self.signal_fd = signalfd(-1, &all, SFD_CLOEXEC);
	self.drained_fd = eventfd(0, EFD_CLOEXEC);
	if (self.signal_fd < 0 || self.drained_fd < 0)
		return bh_fail(err, errno, "open its event descriptors");
	return 0;
}

static int confine(struct bh_fds *fds, struct bh_err *err)
{
	if (namespace_enter(fds->fd[STANDIN_FD_NETWORK], CLONE_NEWNET) < 0)
		return bh_fail(err, errno, "enter the network namespace");
	if (setns(fds->fd[STANDIN_FD_MOUNTS], CLONE_NEWNS) < 0)
		return bh_fail(err, errno, "enter the container's tree");
	bh_closep(&fds->fd[STANDIN_FD_NETWORK]);
	bh_closep(&fds->fd[STANDIN_FD_MOUNTS]);

	/* A container that shares our pid namespace must not reach the host through /proc/1. */
	prctl(PR_SET_DUMPABLE, 0);
	if (jail_keep_capabilities(0, err) < 0)
		return bh_err_result(err);
	return jail_allow_only(
		JAIL_LISTS(jail_basic_syscalls, jail_thread_syscalls, standin_syscalls), err);
}

static int attach(struct bh_fds *fds, struct bh_err *err)
{
	if (fds->count < STANDIN_FD_STDERR)
		return bh_refuse(err, EMFILE, "received only %zu descriptors", fds->count);
	self.terminal = fds->count == STANDIN_FD_STDERR;
	self.outputs_left = self.terminal ? 1 : 2;
	memcpy(self.sockets, &fds->fd[STANDIN_FD_STDIN], sizeof(self.sockets));
	if (self.terminal)
		ioctl(STDIN_FILENO, TIOCSCTTY, 0); /* if it is taken, our parent sends SIGWINCH */

	if (open_events(err) < 0 || confine(fds, err) < 0 ||
	    bh_thread_start(NULL, copy_input, NULL, err) < 0)
		return bh_err_result(err);
	for (size_t fd = STDOUT_FILENO; fd <= self.outputs_left; fd++)
		if (bh_thread_start(NULL, copy_output, &self.sockets[fd], err) < 0)
			return bh_err_result(err);
	return 0;
}

static void forward_signal(void)
{
	struct signalfd_siginfo info;

	if (read(self.signal_fd, &info, sizeof(info)) != sizeof(info))
		return;
	if (info.ssi_signo == SIGWINCH && self.terminal)
		send_window_size();
	else
		standin_send(STANDIN_LINK_FD, STANDIN_SIGNAL, info.ssi_signo, NULL, NULL);
}

static void read_link(void)
{
	static const struct standin_message orphaned = { STANDIN_EXIT, STANDIN_FAILURE_STATUS,
							 "the sandbox's supervisor died" };
	struct standin_message message;

	if (!standin_receive(self.link_fd, &message, NULL)) {
		self.link_fd = -1;
		message = orphaned;
	}
	/* A success holds only once its output is out: until then the sandbox can still fail it. */
	if (message.type == STANDIN_EXIT && (self.verdict.type != STANDIN_EXIT ||
					     (self.verdict.value == 0 && self.outputs_left > 0)))
		self.verdict = message;
	if (message.type == STANDIN_HURRY && self.deadline_ms == BH_FOREVER)
		self.deadline_ms = bh_deadline_ms(HURRY_MS);
}

/* Until the process has exited and all its output is written. */
static void serve(void)
{
	while (self.verdict.type != STANDIN_EXIT || self.outputs_left > 0) {
		struct pollfd watched[] = {
			{ .fd = self.signal_fd, .events = POLLIN },
			{ .fd = self.drained_fd, .events = POLLIN },
			{ .fd = self.link_fd, .events = POLLIN },
		};
		eventfd_t drained;

		if (poll(watched, bh_countof(watched), bh_left_ms(self.deadline_ms)) == 0)
			return;
		if (watched[0].revents)
			forward_signal();
		if (watched[1].revents && eventfd_read(self.drained_fd, &drained) == 0)
			self.outputs_left -= drained;
		if (watched[2].revents)
			read_link();
	}
}

/* On the host the process would itself have failed in its write, or been killed there. */
static void account_for_lost_output(void)
{
	if (self.write_error && !self.verdict.text[0])
		snprintf(self.verdict.text, sizeof(self.verdict.text),
			 "write the container's output: %s", strerrordesc_np(self.write_error));
	if (self.verdict.value == 0 && self.write_error)
		self.verdict.value = 1;
	if (self.verdict.value == 0 && self.outputs_left > 0)
		self.verdict.value = 128 + SIGKILL;
}

static void *write_last_words(void *line)
{
	bh_write_all(STDERR_FILENO, line, strlen(line));
	eventfd_write(self.drained_fd, 1);
	return NULL;
}

/* They are output like any other: a reader that is stuck must not make us deaf to a kill. */
static void report(const char *failure)
{
	static char line[sizeof(self.verdict.text) + sizeof("bulkhead: \n")];
	struct bh_err ignored;

	snprintf(line, sizeof(line), "bulkhead: %s\n", failure);
	if (bh_left_ms(self.deadline_ms) == 0)
		self.deadline_ms = bh_deadline_ms(LAST_WORDS_MS);
	self.outputs_left = 1;
	if (bh_thread_start(NULL, write_last_words, line, &ignored) == 0)
		serve();
	else
		write_last_words(line);
}

int standin_main(void)
{
	struct standin_message message;
	struct bh_fds fds = { 0 };
	struct bh_err err;

	prctl(PR_SET_NAME, STANDIN_NAME);
	if (!standin_receive(STANDIN_LINK_FD, &message, &fds) || message.type != STANDIN_ATTACH)
		return STANDIN_FAILURE_STATUS;
	if (attach(&fds, &err) < 0) {
		standin_send(STANDIN_LINK_FD, STANDIN_READY, err.code, err.text, NULL);
		_exit(STANDIN_FAILURE_STATUS);
	}
	standin_send(STANDIN_LINK_FD, STANDIN_READY, 0, NULL, NULL);
	if (self.terminal)
		send_window_size();

	serve();
	account_for_lost_output();
	if (self.verdict.text[0])
		report(self.verdict.text);
	_exit((int)self.verdict.value); /* the jail allows nothing that exit's handlers might do */
}
