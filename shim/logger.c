#include "logger.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/spawn.h"

#define READY_MS 30000
#define FINISH_MS 1000
#define TERMINATE_MS 12000

enum {
	OUTPUT,
	ERRORS,
	READY,
	PIPE_COUNT
};

static int spawn(char *const *argv, const struct logger_labels *labels, struct bh_fds *ours,
		 struct bh_err *err)
{
	bh_auto(bh_freep) char *id = bh_format("CONTAINER_ID=%s", labels->id);
	bh_auto(bh_freep) char *space = bh_format("CONTAINER_NAMESPACE=%s", labels->name_space);
	bh_auto(bh_fds_close) struct bh_fds its = { 0 };
	int pidfd = -1;

	for (int i = 0; i < PIPE_COUNT; i++) {
		int ends[2];

		if (pipe2(ends, O_CLOEXEC) < 0)
			return bh_fail(err, errno, "make a pipe");
		its.fd[its.count++] = ends[i == READY];
		ours->fd[ours->count++] = ends[i != READY];
	}
	/* It finds the pipes at 3, 4 and 5. */
	if (bh_spawn_program(
		    &(struct bh_program){ argv[0], argv, (char *[]){ id, space, NULL },
					  (int[]){ STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO,
						   its.fd[OUTPUT], its.fd[ERRORS], its.fd[READY] },
					  3 + PIPE_COUNT },
		    &pidfd, err) < 0)
		return bh_err_result(err);
	return pidfd;
}

static int await_ready(int fd, bool must_confirm, struct bh_err *err)
{
	char byte;

	if (bh_wait_fd(fd, POLLIN, READY_MS) < 0)
		return bh_refuse(err, ETIMEDOUT, "it was not ready within %d s", READY_MS / 1000);
	if (bh_read_some(fd, &byte, 1) < 1 && must_confirm)
		return bh_refuse(err, EIO, "it did not confirm that it is ready");
	return 0;
}

int logger_start(char *const *argv, const struct logger_labels *labels, bool must_confirm,
		 int out[static 2], struct bh_err *err)
{
	bh_auto(logger_stop) int pidfd = -1;
	bh_auto(bh_fds_close) struct bh_fds pipes = { 0 };

	pidfd = spawn(argv, labels, &pipes, err);
	if (pidfd < 0 || await_ready(pipes.fd[READY], must_confirm, err) < 0)
		return bh_wrap(err, "the logger %s", argv[0]);
	out[0] = bh_take_fd(&pipes.fd[OUTPUT]);
	out[1] = bh_take_fd(&pipes.fd[ERRORS]);
	return bh_take_fd(&pidfd);
}

void logger_stop(int *pidfd)
{
	if (*pidfd < 0)
		return;
	if (bh_process_await(*pidfd, FINISH_MS) < 0)
		bh_process_signal(*pidfd, SIGTERM);
	if (bh_process_await(*pidfd, TERMINATE_MS) < 0)
		bh_process_signal(*pidfd, SIGKILL);
	bh_process_reap(*pidfd);
	bh_closep(pidfd);
}
