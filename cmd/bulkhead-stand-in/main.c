/*
 * bulkhead-stand-in: see runc/standin.h. Its stdio is the caller's: it may be a file, and it may
 * not be made non-blocking, since others share it. So each stream has a thread that blocks.
 */
#include <malloc.h>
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
#include "base/namespace.h"
#include "base/process.h"
#include "base/thread.h"
#include "jail/jail.h"
#include "output.h"
#include "protocol/standin.h"

#define HURRY_MS 5000
#define LAST_WORDS_MS 1000
#define STALL_MS 10000 /* a reader that takes nothing for so long has stopped reading */
#define MARK_POLL_MS 5

/* A point in stdout and stderr, at which something is to be done. */
struct mark {
	bool pending;
	uint64_t offsets[2];
};

static struct {
	bool terminal;
	int input_fd; /* the guest's end of our stdin */
	int signal_fd;
	struct output outputs[2]; /* stdout, and stderr if it has a stream of its own */
	struct mark marks[STANDIN_MARK_FLUSH + 1];
	uint64_t progress; /* the output that was written when we last looked */
	int64_t stall_ms;  /* when the reader counts as stuck, unless it takes more */
	atomic_uint unwritten_reports;
	int link_fd;	     /* -1 once the supervisor is gone */
	int64_t deadline_ms; /* for leaving, whatever is left undone */
	struct standin_message verdict;
} self = {
	.link_fd = STANDIN_LINK_FD,
	.marks[STANDIN_MARK_EXIT].offsets = { STANDIN_NO_OFFSET, STANDIN_NO_OFFSET },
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

static void *copy_input(void *unused)
{
	/* On the stack, stack-clash protection would touch every page of it. */
	bh_auto(bh_freep) uint8_t *bytes = bh_realloc(NULL, STANDIN_COPY_SIZE, 1);
	ssize_t got;

	do
		got = bh_read_some(STDIN_FILENO, bytes, STANDIN_COPY_SIZE);
	while (got > 0 && bh_write_all(self.input_fd, bytes, got) == 0);
	/* A close while the guest boots would withdraw the connection, and what it holds. */
	shutdown(self.input_fd, SHUT_WR);
	if (!self.terminal)
		close(STDIN_FILENO); /* whoever writes to it learns that nobody reads */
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
	if (self.signal_fd < 0)
		return bh_fail(err, errno, "catch signals");
	bh_raise_descriptor_limit(); /* for the streams that we may adopt */
	return outputs_init(err);
}

static int enter_namespaces(struct bh_fds *fds, struct bh_err *err)
{
	if (namespace_enter(fds->fd[STANDIN_FD_NETWORK], CLONE_NEWNET) < 0)
		return bh_fail(err, errno, "enter the network namespace");
	if (setns(fds->fd[STANDIN_FD_MOUNTS], CLONE_NEWNS) < 0)
		return bh_fail(err, errno, "enter the mount namespace");
	bh_closep(&fds->fd[STANDIN_FD_NETWORK]);
	bh_closep(&fds->fd[STANDIN_FD_MOUNTS]);
	return 0;
}

static int enter_jail(struct bh_fds *fds, struct bh_err *err)
{
	if (enter_namespaces(fds, err) < 0)
		return bh_err_result(err);
	/* A container that shares our pid namespace must not reach the host through /proc/1. */
	prctl(PR_SET_DUMPABLE, 0);
	if (jail_keep_capabilities(0, err) < 0)
		return bh_err_result(err);
	return jail_allow_only(
		JAIL_LISTS(jail_basic_syscalls, jail_thread_syscalls, standin_syscalls), err);
}

static int attach(uint32_t flags, struct bh_fds *fds, struct bh_err *err)
{
	if (fds->count < STANDIN_FD_STDERR)
		return bh_refuse(err, EMFILE, "received only %zu descriptors", fds->count);
	self.terminal = fds->count == STANDIN_FD_STDERR && !(flags & STANDIN_JOINED_OUTPUT);
	self.input_fd = fds->fd[STANDIN_FD_STDIN];
	if (self.terminal)
		ioctl(STDIN_FILENO, TIOCSCTTY, 0); /* if it is taken, our parent sends SIGWINCH */

	if (open_events(err) < 0 || enter_jail(fds, err) < 0 ||
	    bh_thread_start(NULL, copy_input, NULL, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < bh_countof(self.outputs) && STANDIN_FD_STDOUT + i < fds->count; i++)
		if (output_start(&self.outputs[i], fds->fd[STANDIN_FD_STDOUT + i],
				 STDOUT_FILENO + (int)i, self.terminal, err) < 0)
			return bh_err_result(err);
	return 0;
}

static bool has_verdict(void)
{
	return self.verdict.type == STANDIN_EXIT;
}

static bool has_reached(const struct mark *mark)
{
	for (size_t i = 0; i < bh_countof(self.outputs); i++)
		if (self.outputs[i].open && self.outputs[i].written < mark->offsets[i])
			return false;
	return true;
}

/* Whether all that the process itself wrote is out. */
static bool is_output_whole(void)
{
	return has_reached(&self.marks[STANDIN_MARK_EXIT]);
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

static void set_mark(const struct standin_message *message)
{
	struct mark *mark;
	char *rest;

	if (message->value >= bh_countof(self.marks))
		return;
	mark = &self.marks[message->value];
	mark->pending = true;
	mark->offsets[0] = strtoull(message->text, &rest, 10);
	mark->offsets[1] = strtoull(rest, NULL, 10);
	self.stall_ms = bh_deadline_ms(STALL_MS);
}

static void *write_report(void *line)
{
	bh_write_all(STDERR_FILENO, line, strlen(line));
	free(line);
	self.unwritten_reports--;
	eventfd_write(outputs_ended_fd(), 1);
	return NULL;
}

/* Writes a line to stderr from a thread, so that a stuck reader cannot make us deaf to a kill. */
static void report(const char *text)
{
	/* The terminal is raw: the guest's own ends the lines of the process. */
	char *line = bh_format("bulkhead: %s%s\n", text, self.terminal ? "\r" : "");
	struct bh_err ignored;

	self.unwritten_reports++;
	if (bh_thread_start(NULL, write_report, line, &ignored) < 0)
		write_report(line);
}

static void read_link(void)
{
	static const struct standin_message orphaned = { STANDIN_EXIT, STANDIN_FAILURE_STATUS,
							 "the sandbox's supervisor died" };
	bh_auto(bh_fds_close) struct bh_fds fds = { 0 };
	struct standin_message message;

	if (!standin_receive(self.link_fd, &message, &fds)) {
		self.link_fd = -1;
		message = orphaned;
	}
	/* A success holds only once its output is out: until then the sandbox can still fail it. */
	if (message.type == STANDIN_EXIT &&
	    (!has_verdict() || (self.verdict.value == 0 && !is_output_whole()))) {
		self.verdict = message;
		self.stall_ms = bh_deadline_ms(STALL_MS);
	}
	if (message.type == STANDIN_HURRY && self.deadline_ms == BH_FOREVER)
		self.deadline_ms = bh_deadline_ms(HURRY_MS);
	if (message.type == STANDIN_NOTICE)
		report(message.text);
	if (message.type == STANDIN_MARK)
		set_mark(&message);
	if (message.type == STANDIN_ADOPT && fds.count == 2)
		output_adopt(bh_take_fd(&fds.fd[0]), bh_take_fd(&fds.fd[1]));
}

static bool has_stalled(void)
{
	uint64_t progress = outputs_written();

	if (progress != self.progress)
		self.stall_ms = bh_deadline_ms(STALL_MS);
	self.progress = progress;
	return bh_left_ms(self.stall_ms) == 0;
}

static bool take_if_due(struct mark *mark)
{
	if (!mark->pending || (!has_reached(mark) && !has_stalled()))
		return false;
	mark->pending = false;
	return true;
}

static void act_on_marks(void)
{
	struct mark *end = &self.marks[STANDIN_MARK_EXIT], *flush = &self.marks[STANDIN_MARK_FLUSH];

	if (end->pending) {
		end->pending = false;
		outputs_hand_over(self.outputs, end->offsets, bh_countof(self.outputs));
	}
	if (take_if_due(flush))
		standin_send(STANDIN_LINK_FD, STANDIN_FLUSHED, has_reached(flush) ? 0 : ETIMEDOUT,
			     NULL, NULL);
}

/* Handles what happens within timeout_ms. False once the deadline has passed. */
static bool serve_once(int timeout_ms)
{
	struct pollfd watched[] = {
		{ .fd = self.signal_fd, .events = POLLIN },
		{ .fd = outputs_ended_fd(), .events = POLLIN },
		{ .fd = self.link_fd, .events = POLLIN },
	};
	eventfd_t ended;

	poll(watched, bh_countof(watched),
	     timeout_ms == BH_FOREVER ? bh_left_ms(self.deadline_ms) : timeout_ms);
	if (watched[0].revents)
		forward_signal();
	if (watched[1].revents)
		eventfd_read(watched[1].fd, &ended);
	if (watched[2].revents)
		read_link();
	act_on_marks();
	return bh_left_ms(self.deadline_ms) != 0;
}

/* Serves until the process has exited and all its output is written. */
static void serve(void)
{
	while (!has_verdict() || self.outputs[0].open || self.outputs[1].open) {
		bool watching = self.marks[STANDIN_MARK_FLUSH].pending;

		if (!serve_once(watching ? MARK_POLL_MS : BH_FOREVER))
			return;
	}
	/* The reader of an exec's background job must not keep the container from ending. */
	while (outputs_adopted() > 0 && !has_stalled() && serve_once(MARK_POLL_MS))
		continue;
}

/* On the host the process would itself have failed in its write, or been killed there. */
static void account_for_lost_output(void)
{
	int write_error = self.outputs[0].write_error ?: self.outputs[1].write_error;

	if (write_error && !self.verdict.text[0])
		snprintf(self.verdict.text, sizeof(self.verdict.text),
			 "write the container's output: %s", strerrordesc_np(write_error));
	if (outputs_adopted() > 0 && has_stalled() && !self.verdict.text[0])
		snprintf(
			self.verdict.text, sizeof(self.verdict.text),
			"dropped the last output of an exec's background job: nobody was reading it");
	if (self.verdict.value == 0 && write_error)
		self.verdict.value = 1;
	if (self.verdict.value == 0 && !is_output_whole())
		self.verdict.value = 128 + SIGKILL;
}

static void report_verdict(void)
{
	if (self.verdict.text[0] && bh_left_ms(self.deadline_ms) == 0)
		self.deadline_ms = bh_deadline_ms(LAST_WORDS_MS);
	if (self.verdict.text[0])
		report(self.verdict.text);
	while (self.unwritten_reports > 0 && serve_once(BH_FOREVER))
		continue;
}

/* Obeys the supervisor until we are attached. */
static bool start_up(void)
{
	struct standin_message message = { STANDIN_STAGE };
	struct bh_err err;

	while (message.type == STANDIN_STAGE) {
		struct bh_fds fds = { .fd = { -1, -1 } };

		if (!standin_receive(STANDIN_LINK_FD, &message, &fds) ||
		    (message.type != STANDIN_STAGE && message.type != STANDIN_ATTACH))
			return false;
		if ((message.type == STANDIN_STAGE ? enter_namespaces(&fds, &err)
						   : attach(message.value, &fds, &err)) < 0) {
			standin_send(STANDIN_LINK_FD, STANDIN_READY, err.code, err.text, NULL);
			/*
			 * Our exit cancels a create, so it must wait until the cause has been read.
			 */
			standin_receive(STANDIN_LINK_FD, &message, NULL);
			return false;
		}
		standin_send(STANDIN_LINK_FD, STANDIN_READY, 0, NULL, NULL);
	}
	return true;
}

int main(void)
{
	if (!start_up())
		_exit(STANDIN_FAILURE_STATUS);
	if (self.terminal)
		send_window_size();
	malloc_trim(0); /* compiling the filter has left much behind */

	serve();
	account_for_lost_output();
	report_verdict();
	_exit((int)self.verdict.value); /* the jail allows nothing that exit's handlers might do */
}
