#include "readiness.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/thread.h"
#include "supervisor/client.h"

#define BARRIER_MS 30000

bool readiness_is_wanted(void)
{
	return *(getenv("NOTIFY_SOCKET") ?: "");
}

static int connect_to_manager(struct bh_err *err)
{
	bh_auto(bh_closep) int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	const char *path = getenv("NOTIFY_SOCKET") ?: "";
	struct sockaddr_un address = { AF_UNIX };
	size_t length = bh_min(strlen(path), sizeof(address.sun_path));

	memcpy(address.sun_path, path, length);
	if (*path == '@')
		address.sun_path[0] = '\0';
	if (fd < 0 || connect(fd, &address, offsetof(struct sockaddr_un, sun_path) + length) < 0)
		return bh_fail(err, errno, "connect to NOTIFY_SOCKET, %s", path);
	return bh_take_fd(&fd);
}

/*
 * The manager knows a sender only while that lives, so we wait until it has closed the barrier's
 * pipe.
 */
static int announce(pid_t main_pid, struct bh_err *err)
{
	bh_auto(bh_freep) char *line = bh_format("MAINPID=%d\n", main_pid);
	bh_auto(bh_closep) int fd = connect_to_manager(err);
	bh_auto(bh_fds_close) struct bh_fds barrier = { 0 };

	if (fd < 0)
		return fd;
	if (pipe2(barrier.fd, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "make a pipe");
	barrier.count = 2;
	if (bh_send(fd, "READY=1\n", strlen("READY=1\n"), NULL, 0) < 0 ||
	    bh_send(fd, line, strlen(line), NULL, 0) < 0 ||
	    bh_send(fd, "BARRIER=1", strlen("BARRIER=1"), &(struct bh_fds){ 1, { barrier.fd[1] } },
		    0) < 0)
		return bh_fail(err, errno, "write to NOTIFY_SOCKET");
	bh_closep(&barrier.fd[1]);
	bh_wait_fd(barrier.fd[0], POLLIN, BARRIER_MS);
	return 0;
}

static int relay(int dir_fd, pid_t main_pid, struct bh_err *err)
{
	int result = supervisor_call(dir_fd, "AwaitReady", NULL, NULL, NULL, err);

	return result == -ESRCH ? 0 : result ?: announce(main_pid, err);
}

static void *relay_in_thread(void *argument)
{
	bh_auto(bh_freep) int *dir_fd = argument;
	struct bh_err err;

	if (relay(*dir_fd, getpid(), &err) < 0)
		bh_warn("%s", err.text);
	close(*dir_fd);
	return NULL;
}

int readiness_relay(const struct state *state, pid_t main_pid, struct bh_err *err)
{
	int *dir_fd;

	if (!readiness_is_wanted())
		return 0;
	if (main_pid)
		return relay(state->dir_fd, main_pid, err);
	dir_fd = bh_new(int);
	*dir_fd = fcntl(state->dir_fd, F_DUPFD_CLOEXEC, 0);
	if (bh_thread_start(NULL, relay_in_thread, dir_fd, err) == 0)
		return 0;
	bh_closep(dir_fd);
	free(dir_fd);
	return bh_err_result(err);
}
