/* The fake guest's streams and processes. Each process runs its script on a thread. */
#include <assert.h>
#include <signal.h>
#include <sys/socket.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/message.h"
#include "fake/internal.h"

#define CHUNK_SIZE 4096

struct stream {
	uint32_t host_port;
	int fd;
	struct stream *next;
};

static struct stream *unclaimed;
static struct fake_process *processes; /* the newest first */

void fake_stream_add(uint32_t host_port, int fd)
{
	struct stream *stream = bh_new(struct stream);

	*stream = (struct stream){ host_port, fd };
	LL_PREPEND(unclaimed, stream);
}

/* Returns -1 if the host has not connected it. */
static int claim(uint32_t host_port)
{
	bh_auto(bh_freep) struct stream *stream = NULL;

	LL_SEARCH_SCALAR(unclaimed, stream, host_port, host_port);
	if (!stream)
		return -1;
	LL_DELETE(unclaimed, stream);
	return stream->fd;
}

static void abandon(uint32_t host_port)
{
	int fd = claim(host_port);

	bh_closep(&fd);
}

void fake_streams_abandon(const Agent__Stdio *stdio)
{
	abandon(stdio->stdin_port);
	abandon(stdio->stdout_port);
	abandon(stdio->stderr_port);
}

struct fake_process *fake_process_new(uint32_t container, uint32_t number, const Oci__Process *spec,
				      const Agent__Stdio *stdio)
{
	struct fake_process *process = bh_new(struct fake_process);

	assert(!fake_process_find(number));
	*process = (struct fake_process){
		.number = number,
		.container = container,
		.spec = bh_message_copy(spec),
		.streams = { claim(stdio->stdin_port), claim(stdio->stdout_port),
			     claim(stdio->stderr_port) },
	};
	LL_PREPEND(processes, process);
	return process;
}

struct fake_process *fake_process_find(uint32_t number)
{
	struct fake_process *process;

	LL_SEARCH_SCALAR(processes, process, number, number);
	return process;
}

static bool put(int fd, const void *data, size_t size)
{
	for (ssize_t sent; size > 0; size -= sent, data = (const char *)data + sent)
		if ((sent = bh_send(fd, data, size, NULL, 0)) < 0)
			return false;
	return true;
}

static void put_line(int fd, const char *text)
{
	bh_auto(bh_freep) char *line = bh_format("%s\n", text);

	put(fd, line, strlen(line));
}

static void fill(int fd, size_t size)
{
	char chunk[CHUNK_SIZE];

	memset(chunk, 'x', sizeof(chunk));
	while (size > 0 && put(fd, chunk, bh_min(size, sizeof(chunk))))
		size -= bh_min(size, sizeof(chunk));
}

static void copy(int from_fd, int to_fd)
{
	char chunk[CHUNK_SIZE];
	ssize_t size;

	while ((size = bh_read_some(from_fd, chunk, sizeof(chunk))) > 0 && put(to_fd, chunk, size))
		continue;
}

/* Waits while the process is frozen, or with until_killed for good. False once it has exited. */
static bool may_go_on(const struct fake_process *process, bool until_killed)
{
	bh_guard(&fake_lock);

	while (!process->exited && (until_killed || fake_process_find(process->container)->paused))
		fake_wait();
	return !process->exited;
}

static int run_script(const struct fake_process *process)
{
	const int *fds = process->streams;

	for (size_t i = 0; i < process->spec->n_args && may_go_on(process, false); i++) {
		const char *command = process->spec->args[i], *rest;

		if ((rest = bh_skip_prefix(command, "print ")))
			put_line(fds[STDOUT_FILENO], rest);
		else if ((rest = bh_skip_prefix(command, "warn ")))
			put_line(fds[fds[STDERR_FILENO] < 0 ? STDOUT_FILENO : STDERR_FILENO], rest);
		else if ((rest = bh_skip_prefix(command, "fill ")))
			fill(fds[STDOUT_FILENO], strtoul(rest, NULL, 10));
		else if ((rest = bh_skip_prefix(command, "exit ")))
			return (int)strtol(rest, NULL, 10);
		else if (bh_streq(command, "cat"))
			copy(fds[STDIN_FILENO], fds[STDOUT_FILENO]);
		else if (bh_streq(command, "sleep"))
			may_go_on(process, true);
		else
			abort();
	}
	return 0;
}

static void close_streams(struct fake_process *process)
{
	for (size_t i = 0; i < bh_countof(process->streams); i++)
		bh_closep(&process->streams[i]);
}

static void *run(void *argument)
{
	struct fake_process *process = argument;
	int status = run_script(process);
	bh_guard(&fake_lock);

	fake_process_end(process, status);
	close_streams(process);
	return NULL;
}

void fake_process_start(struct fake_process *process)
{
	struct bh_err err;

	if (bh_thread_start(&process->thread, run, process, &err) < 0)
		abort();
	process->started = true;
}

/* Ends the streams, which also wakes a script that reads or writes. */
static void cut(struct fake_process *process)
{
	process->exited = true;
	for (size_t i = 0; i < bh_countof(process->streams); i++)
		shutdown(process->streams[i], SHUT_RDWR);
	if (!process->started)
		close_streams(process);
	fake_announce();
}

static void end(struct fake_process *process, int status)
{
	if (process->exited)
		return;
	cut(process);
	agent_fake_post(AGENT__EVENT__KIND__EXIT, process->number, status);
}

void fake_process_end(struct fake_process *process, int status)
{
	struct fake_process *other;

	LL_FOREACH(processes, other)
		if (other->container == process->number && other != process)
			end(other, 128 + SIGKILL);
	end(process, status);
}

void fake_processes_cut(void)
{
	struct fake_process *process;

	LL_FOREACH(processes, process)
		cut(process);
	while (unclaimed)
		abandon(unclaimed->host_port);
}

void fake_processes_free(void)
{
	struct fake_process *process, *next;

	LL_FOREACH(processes, process)
		if (process->started)
			pthread_join(process->thread, NULL);
	bh_guard(&fake_lock);
	LL_FOREACH_SAFE(bh_take(&processes), process, next) {
		bh_message_free(process->spec);
		free(process);
	}
}

void fake_exit(uint32_t number, int status)
{
	bh_guard(&fake_lock);

	fake_process_end(fake_process_find(number), status);
}

void fake_exit_with_background_job(uint32_t number)
{
	bh_guard(&fake_lock);
	struct fake_process *process = fake_process_find(number);
	Agent__Event *event = agent_fake_post(AGENT__EVENT__KIND__EXIT, number, 0);

	event->output = bh_message_new(&agent__output_offsets__descriptor);
	event->output->has_stdout_bytes = true;
	fake_stream_add(0, bh_take_fd(&process->streams[STDOUT_FILENO]));
	cut(process);
}

unsigned fake_container_count(void)
{
	bh_guard(&fake_lock);
	const struct fake_process *process;
	unsigned count = 0;

	LL_FOREACH(processes, process)
		count += process->number == process->container && !process->deleted;
	return count;
}

unsigned fake_unclaimed_stream_count(void)
{
	bh_guard(&fake_lock);
	const struct stream *stream;
	unsigned count;

	LL_COUNT(unclaimed, stream, count);
	return count;
}
