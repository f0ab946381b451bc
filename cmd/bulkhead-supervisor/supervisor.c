#include "supervisor/client.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/log.h"
#include "base/process.h"

#define SOCKET_NAME "supervisor.sock"

/* For the last output of execs, which end with the container. */
#define DRAIN_MS 2000

struct daemon {
	struct bh_loop *loop;
	struct ttrpc_server *server;
	struct sandbox *sandbox;
	struct container *container;
	struct bh_watch standin;
	struct bh_watch caller; /* one that waits in the foreground */
	bool one_command;	/* which must not outlive its caller */
};

/* Through a descriptor, since a socket's path is short and a root's may be long. */
static struct sockaddr_un socket_address(const struct state *state)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" SOCKET_NAME,
		 state->dir_fd);
	return address;
}

int supervisor_call(const struct state *state, const char *method, const void *message,
		    const struct bh_fds *fds, void *reply, struct bh_err *err)
{
	const struct ttrpc_request request = { &supervisor__v1__supervisor__descriptor, method,
					       message, fds };
	bh_auto(bh_closep) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	bh_auto(ttrpc_client_freep) struct ttrpc_client *client = NULL;
	struct sockaddr_un address = socket_address(state);
	int result = -ENOTCONN;

	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0) {
		client = ttrpc_client_new(bh_take_fd(&fd));
		result = ttrpc_call(client, &request, reply, err);
	} else if (errno != ECONNREFUSED && errno != ENOENT)
		return bh_fail(err, errno, "connect to the supervisor in %s", state->path);
	if (result == -ENOSYS && ttrpc_peer_lacks_method(err))
		return bh_refuse(err, ENOSYS, "the release that created this container lacks %s",
				 method);
	/* An older release sends no reason, and means only this by ESRCH. */
	if (result == -ENOTCONN || (result == -ESRCH && err->kind == BH_ERR_UNKNOWN))
		return bh_refuse_because(err, BH_REASON_STOPPED, ESRCH,
					 "the container has stopped");
	return result;
}

static int listen_in(struct daemon *daemon, const struct state *state, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = socket_address(state);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return bh_fail(err, errno, "listen in %s", state->path);
	return ttrpc_server_listen(daemon->server, bh_take_fd(&fd), err);
}

static void standin_ended(struct bh_watch *watch, uint32_t events)
{
	bh_loop_quit(bh_container_of(watch, struct daemon, standin)->loop);
}

static void caller_ended(struct bh_watch *watch, uint32_t events)
{
	struct daemon *daemon = bh_container_of(watch, struct daemon, caller);
	struct bh_err ignored;

	/* As under runc, a container that has started outlives a run that is killed. */
	if (!daemon->one_command && container_status(daemon->container) != CONTAINER_CREATED) {
		bh_loop_close(daemon->loop, watch);
		return;
	}
	container_delete(daemon->container, &ignored);
	bh_loop_quit(daemon->loop);
}

/* Whoever waits for the end of our caller's output must not wait for us. */
static int leave_caller(const struct container_config *config, int report_fd, int caller_fd,
			struct bh_err *err)
{
	int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);

	if (bh_log_config.fd == STDERR_FILENO)
		bh_log_config.fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	for (int fd = 0; fd < 3; fd++)
		if (dup2(null_fd, fd) < 0)
			return bh_fail(err, errno, "redirect stdio to /dev/null");
	bh_close_others((int[]){ report_fd, bh_log_config.fd, config->state->dir_fd,
				 config->standin->pidfd, config->standin->link_fd, caller_fd,
				 config->command ? config->command->notice_fd : -1 },
			7);
	setsid();
	if (chdir("/") < 0)
		return bh_fail(err, errno, "chdir /");
	bh_reset_signals();
	signal(SIGPIPE, SIG_IGN);
	prctl(PR_SET_NAME, "bulkhead-supervisor");

	/* Each mount takes a descriptor, and so does each stream. */
	bh_raise_descriptor_limit();
	return 0;
}

static int set_up(struct daemon *daemon, const struct container_config *config, struct bh_err *err)
{
	daemon->standin = (struct bh_watch){ .fd = config->standin->pidfd, .ready = standin_ended };
	if (bh_loop_new(&daemon->loop, err) < 0)
		return bh_err_result(err);
	daemon->server = ttrpc_server_new(daemon->loop);
	if (listen_in(daemon, config->state, err) < 0 ||
	    bh_loop_add(daemon->loop, &daemon->standin, EPOLLIN, err) < 0 ||
	    (daemon->caller.fd >= 0 &&
	     bh_loop_add(daemon->loop, &daemon->caller, EPOLLIN, err) < 0) ||
	    state_describe_process(getpid(), &config->state->record->supervisor, err) < 0)
		return bh_err_result(err);
	if (container_create(daemon->sandbox, config, &daemon->container, err) < 0)
		return bh_err_result(err);
	ttrpc_server_register(daemon->server, &supervisor_service, daemon->container);
	return 0;
}

/* Other threads may be logging, so the descriptor stays open. */
static void silence_log(void)
{
	dup3(STDERR_FILENO, bh_log_config.fd, O_CLOEXEC);
}

static _Noreturn void run(const struct settings *settings, const struct container_config *config,
			  int report_fd, int caller_fd)
{
	struct daemon daemon = {
		.sandbox = sandbox_new(&(struct sandbox_config){ settings, .show_notices = true }),
		.caller = { .fd = caller_fd, .ready = caller_ended },
		.one_command = config->command,
	};
	bool log_is_callers = bh_log_config.fd == STDERR_FILENO;
	struct bh_err err = { 0 };
	bool created = leave_caller(config, report_fd, caller_fd, &err) == 0 &&
		       set_up(&daemon, config, &err) == 0;

	if (created) {
		err.code = 0;
		if (log_is_callers)
			silence_log();
		bh_write_all(report_fd, &err, sizeof(err));
		close(report_fd);
		malloc_trim(0);
		bh_loop_run(daemon.loop);
		sandbox_stop(daemon.sandbox, DRAIN_MS);
		ttrpc_server_drain(daemon.server);
	}
	sandbox_free(daemon.sandbox);
	if (!created)
		bh_write_all(report_fd, &err, sizeof(err));
	_exit(!created);
}

int supervisor_start(const struct settings *settings, const struct container_config *config,
		     bool foreground, struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds report = { 0 };
	bh_auto(bh_closep) int pidfd = -1;
	bh_auto(bh_closep) int caller_fd = foreground ? bh_process_open(getpid()) : -1;
	pid_t pid;

	if (pipe2(report.fd, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "make a pipe");
	report.count = 2;
	pid = fork();
	if (pid < 0)
		return bh_fail(err, errno, "start the supervisor");
	if (pid == 0)
		run(settings, config, report.fd[1], caller_fd);
	pidfd = bh_process_open(pid);
	bh_closep(&report.fd[1]);
	bh_closep(&config->standin->link_fd);

	if (bh_read_full(report.fd[0], err, sizeof(*err)) != sizeof(*err))
		bh_err_set(err, ECHILD, false, "the supervisor died");
	else if (err->code == 0 && pidfd >= 0)
		return bh_take_fd(&pidfd);
	else if (err->code == 0)
		return bh_refuse(err, EMFILE, "watch the supervisor: out of descriptors");
	bh_process_reap(pidfd);
	return bh_err_result(err);
}
