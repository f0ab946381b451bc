#include "logger.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/process.h"

#define FIRST_FD 3
#define READY_MS 30000
#define FINISH_MS 1000
#define TERMINATE_MS 12000
#define NOT_RUN_STATUS 127

enum {
	OUTPUT,
	ERRORS,
	READY,
	PIPE_COUNT
};

/* Only system calls are safe here. */
static _Noreturn void become(char *const *argv, char *const *environment, int fds[PIPE_COUNT])
{
	for (int i = 0; i < PIPE_COUNT; i++)
		fds[i] = fcntl(fds[i], F_DUPFD, FIRST_FD + PIPE_COUNT);
	for (int i = 0; i < PIPE_COUNT; i++)
		if (dup2(fds[i], FIRST_FD + i) < 0)
			_exit(NOT_RUN_STATUS);
	close_range(FIRST_FD + PIPE_COUNT, ~0U, 0);
	bh_reset_signals();
	execve(argv[0], argv, environment);
	_exit(NOT_RUN_STATUS);
}

static int spawn(char *const *argv, const struct logger_labels *labels, struct bh_fds *ours,
		 struct bh_err *err)
{
	bh_auto(bh_freep) char *id = bh_format("CONTAINER_ID=%s", labels->id);
	bh_auto(bh_freep) char *space = bh_format("CONTAINER_NAMESPACE=%s", labels->name_space);
	bh_auto(bh_fds_close) struct bh_fds its = { 0 };
	int pidfd = -1;
	pid_t pid;

	if (access(argv[0], X_OK) < 0)
		return bh_fail(err, errno, "run it");
	for (int i = 0; i < PIPE_COUNT; i++) {
		int ends[2];

		if (pipe2(ends, O_CLOEXEC) < 0)
			return bh_fail(err, errno, "make a pipe");
		its.fd[its.count++] = ends[i == READY];
		ours->fd[ours->count++] = ends[i != READY];
	}
	pid = bh_clone(0, &pidfd);
	if (pid == 0)
		become(argv, (char *[]){ id, space, NULL }, its.fd);
	return pid < 0 ? bh_fail(err, -pid, "run it") : pidfd;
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
