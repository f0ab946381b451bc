/* Each stream has a thread, and so has the wait for the exit, since any of them may block for good.
 */
#include "named/attach.h"

#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "access.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/message.h"
#include "base/thread.h"
#include "named/input.h"
#include "oci/edit.h"
#include "protocol/stream.h"
#include "sandbox/process.h"
#include "terminal.h"

#define COPY_SIZE (64 * BH_KIB)
#define SIGNAL_TIMEOUT_MS 10000
#define OUTPUT_POLL_US 1000
#define LATE_OUTPUT_MS \
	2000 /* for output after a timeout, which must end us whatever the guest does */

struct flow {
	int from_fd, to_fd;
	atomic_int read_error, write_error;
	_Atomic uint64_t bytes;
};

/* The threads outlive attach_run, until we exit. */
static struct {
	const struct named_link *link;
	struct supervised process;
	struct terminal terminal;
	bool has_terminal, suspendable;
	bool is_again;	  /* the command had another client before */
	bool needs_bytes; /* its input was left open, and an empty one cannot stand for the rest */
	struct flow flows[3];
	struct named_input *input; /* or NULL, if stdin is simply copied */
	int signal_fd;
	int changed_fd; /* an eventfd */
	atomic_int open_outputs;
	atomic_bool exited;
	atomic_bool suspended; /* by Ctrl-Z, and we are yet to follow */
	int status;
	struct bh_err failure;	 /* if that is negative */
	Sandbox__V1__Exit *exit; /* or NULL */
} session;

bool attach_wants_terminal(void)
{
	return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) && isatty(STDERR_FILENO);
}

bool attach_outputs_are_one_file(void)
{
	struct stat out, errors;

	return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
	       out.st_dev == errors.st_dev && out.st_ino == errors.st_ino;
}

int attach_gather_environment(const struct cli_list *asked, bool with_terminal,
			      Store__Defaults *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *term = bh_format("TERM=%s", getenv("TERM") ?: "xterm");

	if (with_terminal)
		oci_put_variable(&out->env, &out->n_env, term);
	if (access_add_variables(asked, &out->env, &out->n_env, err) < 0)
		return bh_err_result(err);
	bh_strings_add(&out->env, &out->n_env, NULL);
	return 0;
}

static int send_signal(int signal, bool to_group)
{
	Sandbox__V1__SignalRequest request = SANDBOX__V1__SIGNAL_REQUEST__INIT;
	struct bh_err err;

	request.number = session.process.number;
	request.signal = signal;
	request.has_group = request.group = to_group;
	return supervisor_ask(session.link->dir_fd, "Signal", &request, SIGNAL_TIMEOUT_MS, NULL,
			      &err);
}

/* Returns the size of the guest's notice at the start of an output, which belongs on stderr. */
static size_t report_dropped(const struct flow *flow, const char *bytes, size_t size)
{
	const size_t notice_size = strlen(STREAM_DROPPED_NOTICE);

	if (!session.is_again || session.has_terminal || flow == &session.flows[STDIN_FILENO] ||
	    flow->bytes > 0 || size < notice_size ||
	    memcmp(bytes, STREAM_DROPPED_NOTICE, notice_size) != 0)
		return 0;
	fprintf(stderr,
		"bulkhead: some of the command's %s was dropped while nobody was attached\n",
		flow->to_fd == STDOUT_FILENO ? "output" : "stderr");
	return notice_size;
}

static void copy_flow(struct flow *flow)
{
	bh_auto(bh_freep) char *bytes = bh_realloc(NULL, COPY_SIZE, 1);
	ssize_t got = 0;

	while (!flow->write_error && (got = bh_read_some(flow->from_fd, bytes, COPY_SIZE)) > 0) {
		size_t skipped = report_dropped(flow, bytes, got);

		flow->write_error = -bh_write_all(flow->to_fd, bytes + skipped, got - skipped);
		flow->bytes += got;
	}
	if (got < 0 && flow->bytes > 0 && !session.has_terminal) /* nohup's stdin fails at once */
		flow->read_error = (int)-got;
}

/* The command sees the end of its input only if that is whole. */
static void *copy_input(void *argument)
{
	struct flow *flow = argument;

	if (session.input)
		flow->read_error = -named_input_copy(session.input, flow->to_fd);
	else
		copy_flow(flow);
	if (flow->read_error)
		send_signal(SIGKILL, true);
	else if (session.needs_bytes && flow->bytes == 0)
		fputs("bulkhead: the command's input was cut off, so it waits if it reads: "
		      "attach --stdin would end that input\n",
		      stderr);
	else if (!session.has_terminal)
		shutdown(flow->to_fd, SHUT_WR);
	return NULL;
}

static void *copy_output(void *argument)
{
	struct flow *flow = argument;

	copy_flow(flow);
	shutdown(flow->from_fd,
		 SHUT_RDWR); /* if it was our reader that left, the command gets SIGPIPE */
	session.open_outputs--;
	eventfd_write(session.changed_fd, 1);
	return NULL;
}

static void *await_exit(void *unused)
{
	session.status =
		named_await_exit(session.link, &session.process, &session.exit, &session.failure);
	if (session.input && session.exit && session.exit->output)
		named_input_finish(session.input, session.exit->output->read_input_bytes);
	session.exited = true;
	eventfd_write(session.changed_fd, 1);
	return NULL;
}

/* What the program wrote as it stopped, such as a reset of the screen, comes before the prompt. */
static void *await_suspensions(void *unused)
{
	struct bh_err ignored;
	uint64_t bytes;

	while (named_await_suspension(session.link, &session.process, &bytes, &ignored) == 0) {
		int64_t deadline_ms = bh_deadline_ms(LATE_OUTPUT_MS);

		while (session.flows[STDOUT_FILENO].bytes < bytes && bh_left_ms(deadline_ms) > 0)
			usleep(OUTPUT_POLL_US);
		session.suspended = true;
		eventfd_write(session.changed_fd, 1);
	}
	return NULL;
}

static int start_threads(int input_fd, struct bh_err *err)
{
	const struct bh_fds *streams = &session.process.streams;

	session.open_outputs = (int)streams->count - 1;
	for (int fd = 0; fd < (int)streams->count; fd++) {
		struct flow *flow = &session.flows[fd];

		flow->from_fd = fd == STDIN_FILENO ? input_fd : streams->fd[fd];
		flow->to_fd = fd == STDIN_FILENO ? streams->fd[fd] : fd;
		if (flow->from_fd >= 0 &&
		    bh_thread_start(NULL, fd == STDIN_FILENO ? copy_input : copy_output, flow,
				    err) < 0)
			return bh_err_result(err);
	}
	if (session.suspendable && bh_thread_start(NULL, await_suspensions, NULL, err) < 0)
		return bh_err_result(err);
	return bh_thread_start(NULL, await_exit, NULL, err);
}

static void measure_terminal(Oci__ConsoleSize *out)
{
	struct winsize size = { 0 };

	for (int fd = 0; fd <= STDERR_FILENO && size.ws_row == 0; fd++)
		ioctl(fd, TIOCGWINSZ, &size);
	*out = (Oci__ConsoleSize)OCI__CONSOLE_SIZE__INIT;
	out->has_height = out->has_width = true;
	out->height = size.ws_row;
	out->width = size.ws_col;
}

static void resize(void)
{
	Sandbox__V1__ResizeRequest request = SANDBOX__V1__RESIZE_REQUEST__INIT;
	struct bh_err ignored; /* it is ending */
	Oci__ConsoleSize size;

	measure_terminal(&size);
	request.number = session.process.number;
	request.rows = size.height;
	request.columns = size.width;
	if (session.has_terminal)
		supervisor_ask(session.link->dir_fd, "Resize", &request, SIGNAL_TIMEOUT_MS, NULL,
			       &ignored);
}

/* Lets a signal's default action happen to us. target is as for kill(2). */
static void take_signal(pid_t target, int signal)
{
	sigset_t set;

	terminal_release(&session.terminal);
	sigemptyset(&set);
	sigaddset(&set, signal);
	kill(target, signal);
	pthread_sigmask(SIG_UNBLOCK, &set, NULL);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
}

static void suspend(pid_t target)
{
	take_signal(target, SIGTSTP);
	send_signal(SIGCONT, true); /* with no shell to continue us, we never stopped */
}

/* What our terminal sends reaches the command's whole group, as it would outside. */
static void pass_on(const struct signalfd_siginfo *info)
{
	int signal = (int)info->ssi_signo;

	if (signal == SIGWINCH) {
		resize();
	} else if (signal == SIGCONT) {
		resize();
		send_signal(SIGCONT, true);
	} else if (signal == SIGTSTP) {
		send_signal(SIGSTOP, true);
		suspend(getpid());
	} else if (send_signal(signal, info->ssi_code == SI_KERNEL) < 0) {
		take_signal(getpid(), signal);
	}
}

static int catch_signals(struct bh_err *err)
{
	static const int passed[] = { SIGALRM, SIGCONT, SIGHUP,	 SIGINT,  SIGQUIT,
				      SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH };
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < bh_countof(passed); i++)
		sigaddset(&set, passed[i]);
	session.signal_fd = signalfd(-1, &set, SFD_CLOEXEC);
	session.changed_fd = eventfd(0, EFD_CLOEXEC);
	if (session.signal_fd < 0 || session.changed_fd < 0)
		return bh_fail(err, errno, "catch signals");
	sigaddset(&set, SIGTTIN); /* see terminal.h */
	sigaddset(&set, SIGTTOU);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	return 0;
}

static void relay(bool has_timeout)
{
	struct pollfd watched[2 + TERMINAL_POLL_COUNT] = { { session.changed_fd, POLLIN },
							   { session.signal_fd, POLLIN } };
	int64_t deadline_ms = BH_FOREVER;
	struct signalfd_siginfo info;

	while (!(session.exited && (session.open_outputs == 0 || bh_left_ms(deadline_ms) == 0))) {
		int wait_ms = terminal_prepare_poll(&session.terminal, &watched[2]);

		if (has_timeout && session.exited && session.status == PROCESS_TIMEOUT_STATUS &&
		    deadline_ms < 0)
			deadline_ms = bh_deadline_ms(LATE_OUTPUT_MS);
		if (poll(watched, bh_countof(watched),
			 deadline_ms < 0 ? wait_ms : bh_left_ms(deadline_ms)) < 0)
			continue;
		if (watched[0].revents)
			eventfd_read(session.changed_fd, &(eventfd_t){ 0 });
		if (atomic_exchange(&session.suspended, false))
			suspend(0); /* our whole job, as our terminal would, were it not raw */
		else if (watched[1].revents &&
			 read(session.signal_fd, &info, sizeof(info)) == sizeof(info))
			pass_on(&info);
		else
			terminal_relay(&session.terminal, &watched[2]);
	}
}

static bool lacks_bytes(int fd, uint64_t expected)
{
	return !session.flows[fd].write_error && session.flows[fd].bytes < expected;
}

/* The streams also end with the sandbox, which may still have held output of a command that exited.
 */
static bool is_output_cut_off(void)
{
	const Agent__OutputOffsets *output = session.exit ? session.exit->output : NULL;
	struct bh_err ignored;

	if (session.status < 0 || session.status == PROCESS_TIMEOUT_STATUS)
		return false;
	if (output && output->has_stdout_bytes)
		return lacks_bytes(STDOUT_FILENO, output->stdout_bytes) ||
		       lacks_bytes(STDERR_FILENO, output->stderr_bytes);
	return session.status == 0 && supervisor_ask(session.link->dir_fd, "Describe", NULL,
						     SIGNAL_TIMEOUT_MS, NULL, &ignored) < 0;
}

/* A reader that left is no failure, and a terminal that was hung up says EIO. */
static int conclude(struct bh_err *err)
{
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO && !session.has_terminal; fd++) {
		int code = session.flows[fd].write_error;

		if (code && code != EPIPE && code != ECONNRESET)
			return bh_fail(err, code, "write the command's output");
	}
	if (session.flows[STDIN_FILENO].read_error)
		return bh_fail(err, session.flows[STDIN_FILENO].read_error,
			       "read the command's input");
	if (is_output_cut_off())
		return bh_refuse(err, EIO,
				 "the command exited with status %d, but its output was cut off, "
				 "because the sandbox was paused or stopped",
				 session.status);
	*err = session.failure;
	return session.status;
}

/* Returns the descriptor to read our input from. */
static int open_session(const struct named_link *link, bool with_terminal, struct bh_err *err)
{
	Oci__Process wanted = OCI__PROCESS__INIT;

	wanted.terminal = session.has_terminal = with_terminal;
	session.link = link;
	session.terminal = TERMINAL_NONE;
	signal(SIGPIPE, SIG_IGN);
	return terminal_open_input(&session.terminal, &wanted, false, err);
}

static int run_session(int input_fd, bool has_timeout, struct bh_err *err)
{
	if (catch_signals(err) < 0 || start_threads(input_fd, err) < 0)
		return bh_err_result(err);
	relay(has_timeout);
	terminal_release(&session.terminal);
	bh_closep(&session.process.lease_fd);
	return conclude(err);
}

int attach_run(const struct named_link *link, struct named_command command, bool with_terminal,
	       struct bh_err *err)
{
	int input_fd = open_session(link, with_terminal, err);
	Oci__ConsoleSize size;

	measure_terminal(&size);
	command.terminal = with_terminal ? &size : NULL;
	if (command.confirms_input && !with_terminal && !isatty(STDIN_FILENO))
		session.input = named_input_new(input_fd);
	command.confirms_input = session.input != NULL;
	session.suspendable = command.suspendable && with_terminal;
	if (input_fd < 0 || named_exec(link, &command, &session.process, err) < 0)
		return bh_err_result(err);
	return run_session(input_fd, command.timeout_ms > 0, err);
}

int attach_failure_status(void)
{
	return session.exit && session.exit->failure ? (int)(session.exit->status & UINT8_MAX) : 0;
}

/* Ends a command that would take a part of its input for the whole, and shows its last output. */
static int end_starved(uint64_t input_bytes, struct bh_err *err)
{
	int status;

	send_signal(SIGKILL, true);
	status = run_session(-1, true, err);
	if (status != 128 + SIGKILL)
		return status;
	return bh_refuse(err, EPIPE,
			 "the command was killed, because its input was cut off after %" PRIu64
			 " bytes: run it again",
			 input_bytes);
}

int attach_again(const struct named_link *link, bool continues_input, struct bh_err *err)
{
	bh_auto(bh_message_freep) Sandbox__V1__DetachedExec *exec = NULL;
	int input_fd =
		named_find_detached(link, &exec, err) ?: open_session(link, exec->terminal, err);

	if (input_fd < 0 ||
	    supervisor_attach(link->dir_fd, exec->number, &session.process, err) < 0)
		return bh_err_result(err);
	session.is_again = true;
	session.needs_bytes =
		exec->input_open && !exec->terminal && !continues_input && !isatty(STDIN_FILENO);
	if (exec->output_gap)
		fputs("bulkhead: output that was still unread at the pause may be missing\n",
		      stderr);
	if (session.needs_bytes && exec->input_bytes > 0)
		return end_starved(exec->input_bytes, err);
	if (exec->input_bytes > 0 && !exec->terminal)
		fprintf(stderr,
			"bulkhead: the command's input goes on after its first %" PRIu64 " bytes\n",
			exec->input_bytes);
	resize();
	return run_session(input_fd, true, err);
}
