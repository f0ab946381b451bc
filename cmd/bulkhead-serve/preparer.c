#include "preparer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/thread.h"
#include "broker.h"
#include "templates.h"

#define WAIT_MS 30000 /* a client waits 60 s, and the sandbox has yet to start */
#define SAID_MAX 500

/* In memory that we share with the child, whose exit status goes to the loop. */
static struct outcome {
	bool succeeded;
	struct bh_err failure;
} * outcome;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static bool is_working;
static int64_t started_ms;
static struct bh_buf said; /* the end of the child's output */

/* We stay while our programs clean up, so that their output still has a reader. */
static void end_group(int number)
{
	signal(number, SIG_IGN);
	kill(0, number);
	while (waitpid(0, NULL, 0) > 0)
		continue;
	_exit(EXIT_FAILURE);
}

static _Noreturn void run_child(pid_t parent, int output_fd)
{
	setsid();
	signal(SIGTERM, end_group);
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	dup2(output_fd, STDOUT_FILENO);
	dup2(output_fd, STDERR_FILENO);
	outcome->succeeded = getppid() == parent && templates_prepare(&outcome->failure) == 0;
	_exit(0);
}

static void remember(const char *text, size_t size)
{
	bh_guard(&lock);

	bh_buf_append(&said, text, size);
	bh_buf_consume(&said, said.size - bh_min(said.size, SAID_MAX));
}

/* Preparing them once more finds what the child has made, whose claims are ours too. */
static void *follow_child(void *argument)
{
	bh_auto(bh_closep) int fd = (int)(intptr_t)argument;
	char text[SAID_MAX];

	for (ssize_t size; (size = bh_read_some(fd, text, sizeof(text))) > 0;) {
		remember(text, size);
		if (bh_wait_fd(STDERR_FILENO, POLLOUT, 0) > 0) /* a client need not read it */
			bh_write_all(STDERR_FILENO, text, size);
	}
	outcome->succeeded = outcome->succeeded && templates_prepare(&outcome->failure) == 0;
	if (!outcome->succeeded)
		fprintf(stderr, "bulkhead: the templates are not ready: %s\n",
			outcome->failure.text);

	bh_guard(&lock);
	is_working = false;
	pthread_cond_broadcast(&ended);
	return NULL;
}

int preparer_start(struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds output = { 2, { -1, -1 } };
	pid_t parent = getpid(), child;

	if (broker.config->without_templates)
		return 0;
	outcome = mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	if (outcome == MAP_FAILED || pipe2(output.fd, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "prepare the templates");
	bh_err_set(&outcome->failure, EIO, false, "the process that prepares them was killed");
	child = fork();
	if (child < 0)
		return bh_fail(err, errno, "prepare the templates");
	if (child == 0)
		run_child(parent, output.fd[1]);
	is_working = true;
	started_ms = bh_now_ms();
	return bh_thread_start(NULL, follow_child, (void *)(intptr_t)bh_take_fd(&output.fd[0]),
			       err);
}

/* Needs the lock. Leaves out a line whose start was forgotten. */
static const char *last_lines(void)
{
	const char *text = bh_buf_text(&said), *end = strchr(text, '\n');

	return said.size == SAID_MAX && end && end[1] ? end + 1 : text;
}

int preparer_await(struct request *request, struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(WAIT_MS);
	bh_guard(&lock);

	if (!outcome || !templates_is_shipped(request->body->template_id))
		return 0;
	while (is_working && bh_cond_wait(&ended, &lock, deadline_ms))
		continue;
	if (is_working)
		return bh_refuse(
			err, EAGAIN,
			"The templates are still being built. That is done once, and takes a few minutes, of which %" PRId64
			" s have passed. Call this tool again to go on waiting. The latest progress:\n%s",
			(bh_now_ms() - started_ms) / 1000, last_lines());
	if (outcome->succeeded)
		return 0;
	return bh_refuse(
		err, EIO,
		"The templates could not be built: %.900s\n%s\nTell the user to run `bulkhead mcp --prepare` in a terminal, and then to restart this MCP server.",
		outcome->failure.text, last_lines());
}
