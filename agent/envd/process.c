/*
 * envd's processes. The thread of a START stays with its process until that has ended, and passes
 * its output to every connection that listens. A slow listener holds the process up. With none, the
 * output is dropped.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <utlist.h>

#include "agent/container/terminal.h"
#include "agent/envd/launch.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/thread.h"

#define LISTENERS_MAX 64
#define LATE_OUTPUT_MS 2000 /* how long the end waits for background jobs that hold the output */
#define EXIT_KEPT_MS 30000
#define EXITS_KEPT_MAX 256

struct process {
	struct launched launched;
	Envd__Command *command;
	char *tag;
	bool terminal;
	int64_t deadline_ms;

	/* The lock guards these, and launched.input_fd. Only its thread removes a listener. */
	int listeners[LISTENERS_MAX];
	size_t listener_count;
	bool exited; /* it has been reaped, so its pid may be another's */
	Envd__Exit exit;
	int64_t ended_ms; /* when its listeners were told of the exit, or 0 */
	struct process *prev, *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct process *processes; /* newest first */

static void process_free(struct process *process)
{
	if (!process)
		return;
	launched_close(&process->launched);
	bh_message_free(process->command);
	free(process->tag);
	free(process);
}
BH_DEFINE_AUTO(struct process *, process_free)

/* Needs the lock. */
static void forget_old_exits(void)
{
	struct process *process, *next;
	size_t kept = 0;

	DL_FOREACH_SAFE(processes, process, next) {
		if (process->ended_ms &&
		    (bh_now_ms() - process->ended_ms > EXIT_KEPT_MS || ++kept > EXITS_KEPT_MAX)) {
			DL_DELETE(processes, process);
			process_free(process);
		}
	}
}

/* Needs the lock. */
static struct process *find(const Envd__Request *asked, bool exited_too, struct bh_err *err)
{
	struct process *process;

	forget_old_exits();
	DL_FOREACH(processes, process)
		if ((asked->tag ? bh_streq(process->tag, asked->tag)
				: (uint32_t)process->launched.pid == asked->pid) &&
		    (exited_too || !process->exited))
			return process;
	if (asked->tag)
		bh_err_set(err, ENOENT, false, "process with tag %s not found", asked->tag);
	else
		bh_err_set(err, ENOENT, false, "process with pid %u not found", asked->pid);
	return NULL;
}

static size_t count_listeners(const struct process *process)
{
	bh_guard(&lock);

	return process->listener_count;
}

static void drop_listener(struct process *process, size_t index)
{
	bh_guard(&lock);

	close(process->listeners[index]);
	process->listeners[index] = process->listeners[--process->listener_count];
}

/* A listener that does not read cannot put the timeout off. */
static void tell_listeners(struct process *process, const Envd__Reply *reply)
{
	for (size_t i = count_listeners(process); i-- > 0;)
		if (envd_send(process->listeners[i], reply, process->deadline_ms) < 0)
			drop_listener(process, i);
}

/* Passes on what one of the outputs has ready, and returns its size. */
static size_t pass_output(struct process *process, size_t index)
{
	int *fd = &process->launched.output_fds[index];
	Envd__Output output = ENVD__OUTPUT__INIT;
	Envd__Reply reply = ENVD__REPLY__INIT;
	uint8_t data[ENVD_DATA_MAX];
	ssize_t size = *fd < 0 ? 0 : read(*fd, data, sizeof(data));

	if (size == 0 || (size < 0 && errno != EAGAIN))
		bh_closep(fd);
	if (size <= 0)
		return 0;
	output.stream = process->terminal ? ENVD__OUTPUT__STREAM__TERMINAL
			: index == 0	  ? ENVD__OUTPUT__STREAM__STDOUT
					  : ENVD__OUTPUT__STREAM__STDERR;
	output.data = (ProtobufCBinaryData){ size, data };
	reply.output = &output;
	tell_listeners(process, &reply);
	return size;
}

static bool has_output(const struct process *process)
{
	return process->launched.output_fds[0] >= 0 || process->launched.output_fds[1] >= 0;
}

/* Passes output on, and drops listeners that have hung up. Returns whether the process has exited.
 */
static bool pump(struct process *process, int64_t deadline_ms)
{
	const struct launched *launched = &process->launched;
	struct pollfd watched[3 + LISTENERS_MAX] = { { launched->output_fds[0], POLLIN },
						     { launched->output_fds[1], POLLIN },
						     { launched->pidfd, POLLIN } };
	size_t count = count_listeners(process);

	for (size_t i = 0; i < count; i++)
		watched[3 + i] = (struct pollfd){ process->listeners[i], POLLIN };
	poll(watched, 3 + count, bh_left_ms(deadline_ms));
	while (count-- > 0)
		if (watched[3 + count].revents)
			drop_listener(process, count);
	for (size_t i = 0; i < 2; i++)
		if (watched[i].revents)
			pass_output(process, i);
	return watched[2].revents;
}

static void reap(struct process *process, bool timed_out)
{
	Envd__Exit *exit = &process->exit;
	siginfo_t info = { 0 };
	bh_guard(&lock);

	waitid(P_PID, process->launched.pid, &info, WEXITED);
	process->exited = true;
	envd__exit__init(exit);
	exit->has_status = info.si_code == CLD_EXITED;
	exit->has_signal = !exit->has_status;
	exit->status = exit->signal = info.si_status;
	exit->has_timed_out = exit->timed_out = timed_out && exit->has_signal;
	bh_closep(&process->launched.pidfd);
	bh_closep(&process->launched.input_fd);
}

static void await_exit(struct process *process)
{
	bool timed_out = false;

	while (!pump(process, process->deadline_ms)) {
		if (bh_left_ms(process->deadline_ms) == 0) {
			timed_out = true;
			process->deadline_ms = BH_FOREVER;
			kill(-process->launched.pid, SIGKILL);
		}
	}
	process->deadline_ms = BH_FOREVER;
	reap(process, timed_out);
}

/* All that the process itself wrote is passed on, however long the listeners take. */
static void await_end_of_output(struct process *process)
{
	int64_t deadline_ms;

	for (size_t i = 0; i < 2; i++) {
		size_t left = bh_max(fcntl(process->launched.output_fds[i], F_GETPIPE_SZ),
				     (int)(2 * ENVD_DATA_MAX)); /* more than a terminal holds */

		for (size_t size = 1; left > 0 && size > 0; left -= bh_min(size, left))
			size = pass_output(process, i);
	}
	deadline_ms = bh_deadline_ms(process->exit.has_signal ? 0 : LATE_OUTPUT_MS);
	while (has_output(process) && bh_left_ms(deadline_ms) > 0)
		pump(process, deadline_ms);
}

/* Returns the outputs that are still open. From then on, any thread may free the process. */
static struct launched report_end(struct process *process)
{
	struct launched rest = process->launched;
	Envd__Reply reply = ENVD__REPLY__INIT;
	Envd__Exit exit = process->exit;
	int listeners[LISTENERS_MAX];
	size_t count;

	pthread_mutex_lock(&lock);
	count = process->listener_count;
	memcpy(listeners, process->listeners, sizeof(listeners));
	process->launched.output_fds[0] = process->launched.output_fds[1] = -1;
	process->ended_ms = bh_now_ms();
	forget_old_exits();
	pthread_mutex_unlock(&lock);
	for (reply.exit = &exit; count-- > 0; close(listeners[count]))
		envd_send(listeners[count], &reply, BH_FOREVER);
	return rest;
}

/* A background job must neither block on its output nor die of it. */
static void discard_output(struct launched rest)
{
	struct process nobodys = { .launched = rest };

	while (has_output(&nobodys))
		pump(&nobodys, BH_FOREVER);
}

/* Needs the lock. The socket has sent nothing yet, so this does not block. */
static int add_listener(struct process *process, struct request *request, struct bh_err *err)
{
	Envd__Reply reply = ENVD__REPLY__INIT;

	if (process->listener_count == LISTENERS_MAX)
		return bh_refuse(err, EAGAIN, "the process has %d connections already",
				 LISTENERS_MAX);
	reply.has_pid = true;
	reply.pid = process->launched.pid;
	if (request_reply(request, &reply, err) < 0)
		return bh_err_result(err);
	if (process->ended_ms) {
		reply.exit = &process->exit;
		return request_reply(request, &reply, err);
	}
	process->listeners[process->listener_count++] = bh_take_fd(&request->fd);
	return 0;
}

int command_start(struct request *request, struct bh_err *err)
{
	bh_auto(process_freep) struct process *draft = bh_new(struct process);
	const Envd__Request *asked = request->asked;
	struct process *process;

	draft->launched = LAUNCHED_NONE;
	if (envd_launch(request, &draft->launched, err) < 0)
		return bh_err_result(err);
	process = bh_take(&draft);
	process->command = bh_message_copy(asked->command);
	process->tag = bh_strdup(asked->tag);
	process->terminal = asked->terminal != NULL;
	process->deadline_ms =
		asked->timeout_ms ? bh_deadline_ms((int64_t)asked->timeout_ms) : BH_FOREVER;
	pthread_mutex_lock(&lock);
	DL_PREPEND(processes, process);
	add_listener(process, request, err); /* the process runs even if its caller has gone */
	pthread_mutex_unlock(&lock);

	await_exit(process);
	await_end_of_output(process);
	discard_output(report_end(process));
	return 0;
}

int command_attach(struct request *request, struct bh_err *err)
{
	bh_guard(&lock);
	struct process *process = find(request->asked, true, err);

	return process ? add_listener(process, request, err) : bh_err_result(err);
}

/* A command that is too large for a reply is listed by its program alone. */
static Envd__Reply *describe(const struct process *process)
{
	Envd__Reply *reply = bh_message_new(&envd__reply__descriptor);

	reply->has_pid = true;
	reply->pid = process->launched.pid;
	reply->tag = bh_strdup(process->tag);
	reply->command = bh_message_copy(process->command);
	if (envd__reply__get_packed_size(reply) > ENVD_REPLY_MAX) {
		bh_message_free(reply->command);
		reply->command = bh_message_new(&envd__command__descriptor);
		reply->command->cmd = bh_strdup(process->command->cmd);
	}
	return reply;
}

int command_list(struct request *request, struct bh_err *err)
{
	bh_auto(bh_freep) Envd__Reply **replies = NULL;
	int result = request_reply(request, NULL, err);
	const struct process *process;
	size_t count = 0;

	pthread_mutex_lock(&lock);
	DL_FOREACH(processes, process) {
		if (process->exited)
			continue;
		replies = bh_realloc(replies, count + 1, sizeof(void *));
		replies[count++] = describe(process);
	}
	pthread_mutex_unlock(&lock);
	while (count-- > 0) {
		result = result ?: request_reply(request, replies[count], err);
		bh_message_free(replies[count]);
	}
	return result ?: request_finish(request, err);
}

/* Returns a copy of the descriptor, since the process may end while it is in use. */
static int open_input(const Envd__Request *asked, bool terminal, struct bh_err *err)
{
	bh_guard(&lock);
	const struct process *process = find(asked, false, err);
	int fd;

	if (!process)
		return bh_err_result(err);
	if (process->terminal != terminal)
		return bh_refuse(err, EINVAL,
				 terminal
					 ? "the process has no terminal"
					 : "the process has a terminal: send its input to the pty");
	if (process->launched.input_fd < 0)
		return bh_refuse(
			err, EINVAL,
			"stdin is not enabled, or is closed: start the command with stdin");
	fd = fcntl(process->launched.input_fd, F_DUPFD_CLOEXEC, 0);
	return fd < 0 ? bh_fail(err, errno, "open the process's input") : fd;
}

static int write_input(void *context, const Envd__Chunk *chunk, struct bh_err *err)
{
	const struct request *request = context;
	bh_auto(bh_closep) int fd = -1;

	if (!chunk->has_data)
		return 0;
	fd = open_input(request->asked, chunk->for_terminal, err);
	for (size_t done = 0; fd >= 0 && done < chunk->data.len;) {
		struct pollfd watched[] = { { fd, POLLOUT }, { request->fd, POLLRDHUP } };
		ssize_t size = write(fd, chunk->data.data + done, chunk->data.len - done);

		if (size < 0 && errno != EAGAIN)
			return bh_refuse(err, EINVAL, "the process has closed its input");
		done += bh_max(size, 0);
		if (size < 0 && poll(watched, bh_countof(watched), BH_FOREVER) > 0 &&
		    (watched[1].revents || (watched[0].revents & POLLHUP)))
			return bh_refuse(err, EINVAL, "the process did not read its input");
	}
	return bh_min(fd, 0);
}

static int check_running(const Envd__Request *asked, struct bh_err *err)
{
	bh_guard(&lock);

	return find(asked, false, err) ? 0 : bh_err_result(err);
}

int command_input(struct request *request, struct bh_err *err)
{
	return check_running(request->asked, err)
		       ?: request_reply(request, NULL, err)
		       ?: request_receive(request, write_input, request, err)
		       ?: request_finish(request, err);
}

int command_close_input(struct request *request, struct bh_err *err)
{
	bh_guard(&lock);
	struct process *process = find(request->asked, false, err);

	if (!process)
		return bh_err_result(err);
	if (process->terminal)
		return bh_refuse(err, EINVAL, "the process has a terminal: send it Ctrl-D instead");
	bh_closep(&process->launched.input_fd);
	return request_reply(request, NULL, err);
}

int command_resize(struct request *request, struct bh_err *err)
{
	const Envd__Size *size = request->asked->terminal;
	bh_auto(bh_closep) int fd = -1;

	if (!size)
		return check_running(request->asked, err) ?: request_reply(request, NULL, err);
	fd = open_input(request->asked, true, err);
	if (fd < 0 || terminal_resize(fd, size->rows, size->cols, err) < 0)
		return bh_err_result(err);
	return request_reply(request, NULL, err);
}

/* The signal is for the whole group, since a command is a shell and what that has started. */
int command_signal(struct request *request, struct bh_err *err)
{
	bh_guard(&lock);
	const struct process *process = find(request->asked, false, err);

	if (!process)
		return bh_err_result(err);
	if (kill(-process->launched.pid, (int)request->asked->signal) < 0)
		return bh_fail(err, errno, "signal the process");
	return request_reply(request, NULL, err);
}
