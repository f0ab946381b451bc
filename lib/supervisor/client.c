#include "supervisor/client.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/message.h"
#include "base/process.h"
#include "base/spawn.h"
#include "base/unix_socket.h"
#include "protocol/supervisor_launch.h"
#include "sandbox/record.h"
#include "settings/programs.h"
#include "ttrpc/ttrpc.h"

static int listen_in(int dir_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = bh_unix_address_at(dir_fd, SUPERVISOR_SOCKET_NAME);

	unlinkat(dir_fd, SUPERVISOR_SOCKET_NAME, 0); /* one that an earlier supervisor left */
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return bh_fail(err, errno, "make the supervisor's socket");
	return bh_take_fd(&fd);
}

struct id_maps {
	char uid[32], gid[32];
};

static bool write_own_file(const char *path, const char *text)
{
	bh_auto(bh_closep) int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd >= 0 && write(fd, text, strlen(text)) >= 0;
}

static int write_id_maps(const void *context)
{
	const struct id_maps *maps = context;

	return write_own_file("/proc/self/setgroups", "deny") &&
			       write_own_file("/proc/self/gid_map", maps->gid) &&
			       write_own_file("/proc/self/uid_map", maps->uid)
		       ? 0
		       : -1;
}

int supervisor_spawn_as_root(struct bh_program program, int *pidfd, struct bh_err *err)
{
	struct id_maps maps;

	if (geteuid() == 0)
		return bh_spawn_program(&program, pidfd, err);
	snprintf(maps.uid, sizeof(maps.uid), "0 %u 1", geteuid());
	snprintf(maps.gid, sizeof(maps.gid), "0 %u 1", getegid());
	program.namespaces |= CLONE_NEWUSER | CLONE_NEWNS;
	program.prepare = write_id_maps;
	program.context = &maps;
	if (bh_spawn_program(&program, pidfd, err) < 0)
		return bh_wrap(err, "in a user namespace, which a user other than root needs");
	return 0;
}

int supervisor_spawn(int dir_fd, const char *id, struct bh_err *err)
{
	bh_auto(bh_freep) char *level = bh_format("%d", bh_log_config.level);
	bh_auto(bh_closep) int caller_fd = bh_process_open(getpid());
	bh_auto(bh_closep) int listener_fd = listen_in(dir_fd, err);
	bh_auto(bh_freep) char *path = NULL;
	const int fds[SUPERVISOR_FD_COUNT] = {
		BH_FD_NULL,
		BH_FD_NULL,
		BH_FD_NULL,
		[SUPERVISOR_FD_LISTENER] = listener_fd,
		[SUPERVISOR_FD_CALLER] = caller_fd,
		[SUPERVISOR_FD_LOG] = bh_log_config.fd,
	};
	char *argv[] = {
		SUPERVISOR_PROGRAM,
		level,
		bh_log_config.json ? "json" : "text",
		bh_log_config.fd == STDERR_FILENO ? SUPERVISOR_LOG_STDERR : SUPERVISOR_LOG_FILE,
		(char *)id,
		NULL,
	};
	struct bh_program program = { .argv = argv, .envp = environ, .new_session = true };
	int pidfd = -1;

	if (listener_fd < 0 || programs_find(SUPERVISOR_PROGRAM, &path, err) < 0)
		return bh_err_result(err);
	if (caller_fd < 0)
		return bh_fail(err, -caller_fd, "open a pidfd of our own");
	program.path = path;
	program.fds = fds;
	program.fd_count = bh_countof(fds);
	if (supervisor_spawn_as_root(program, &pidfd, err) < 0)
		return bh_wrap(err, "start the supervisor");
	return pidfd;
}

static int call(int dir_fd, const struct ttrpc_request *request, void *reply, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	bh_auto(ttrpc_client_freep) struct ttrpc_client *client = NULL;
	struct sockaddr_un address = bh_unix_address_at(dir_fd, SUPERVISOR_SOCKET_NAME);
	int result = -ENOTCONN;

	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0) {
		client = ttrpc_client_new(bh_take_fd(&fd));
		result = ttrpc_call(client, request, reply, err);
	} else if (errno != ECONNREFUSED && errno != ENOENT) {
		return bh_fail(err, errno, "connect to the supervisor");
	}
	if (result == -ENOSYS && ttrpc_peer_lacks_method(err))
		return bh_refuse(err, ENOSYS,
				 "the release that started this sandbox lacks %s: start it again",
				 request->method);
	/* An older release sends no reason, and means only this by ESRCH. */
	if (result == -ENOTCONN || (result == -ESRCH && err->kind == BH_ERR_UNKNOWN))
		return bh_refuse_because(err, BH_REASON_STOPPED, ESRCH, "the sandbox has stopped");
	return result;
}

int supervisor_call_sandbox(int dir_fd, const char *method, const void *message,
			    const struct bh_fds *fds, void *reply, struct bh_err *err)
{
	const struct ttrpc_request request = { &sandbox__v1__sandbox__descriptor, method, message,
					       fds };

	return call(dir_fd, &request, reply, err);
}

int supervisor_ask(int dir_fd, const char *method, const void *message, int timeout_ms, void *reply,
		   struct bh_err *err)
{
	const struct ttrpc_request request = { &sandbox__v1__sandbox__descriptor, method, message,
					       .timeout_ms = timeout_ms };

	return call(dir_fd, &request, reply, err);
}

int supervisor_call(int dir_fd, const char *method, const void *message, const struct bh_fds *fds,
		    void *reply, struct bh_err *err)
{
	const struct ttrpc_request request = { &supervisor__v1__supervisor__descriptor, method,
					       message, fds };

	return call(dir_fd, &request, reply, err);
}

int supervisor_join(int wanted_dir_fd, int dir_fd, const Supervisor__V1__CreateRequest *request,
		    struct bh_fds standin, struct bh_err *err)
{
	bh_auto(bh_closep) int mounts_fd = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
	bh_auto(bh_closep) int caller_fd = bh_process_open(getpid());
	bh_auto(bh_closep) int listener_fd = listen_in(dir_fd, err);

	if (listener_fd < 0)
		return listener_fd;
	if (mounts_fd < 0 || caller_fd < 0)
		return bh_fail(err, EMFILE, "open our own pidfd and mount namespace");
	standin.fd[standin.count++] = listener_fd;
	standin.fd[standin.count++] = caller_fd;
	standin.fd[standin.count++] = mounts_fd;
	return supervisor_call(wanted_dir_fd, "Join", request, &standin, NULL, err);
}

void supervised_close(struct supervised *process)
{
	bh_fds_close(&process->streams);
	bh_closep(&process->lease_fd);
}

static int lease_process(int dir_fd, const char *method, const void *request,
			 struct supervised *out, struct bh_err *err)
{
	bh_auto(supervised_close) struct supervised process = SUPERVISED_NONE;
	bh_auto(bh_message_freep) Sandbox__V1__ProcessRef *reply = NULL;
	bh_auto(bh_fds_close) struct bh_fds lease = { 0 };
	char byte;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, lease.fd) < 0)
		return bh_fail(err, errno, "make a socket for the process's streams");
	lease.count = 1;
	process.lease_fd = lease.fd[1];
	if (supervisor_call_sandbox(dir_fd, method, request, &lease, &reply, err) < 0)
		return bh_err_result(err);
	if (bh_receive(process.lease_fd, &byte, 1, &process.streams, MSG_DONTWAIT) != 1 ||
	    process.streams.count < 2)
		return bh_fail(err, EMFILE, "receive the process's streams");
	process.number = reply->number;
	*out = process;
	process = SUPERVISED_NONE;
	return 0;
}

int supervisor_create(int dir_fd, const Sandbox__V1__CreateRequest *request,
		      struct supervised *init, struct bh_err *err)
{
	return lease_process(dir_fd, "Create", request, init, err);
}

int supervisor_attach(int dir_fd, uint32_t number, struct supervised *out, struct bh_err *err)
{
	Sandbox__V1__ProcessRef request = SANDBOX__V1__PROCESS_REF__INIT;

	request.number = number;
	return lease_process(dir_fd, "Attach", &request, out, err);
}

int supervisor_exec(int dir_fd, const Sandbox__V1__ExecRequest *request, struct supervised *out,
		    struct bh_err *err)
{
	return lease_process(dir_fd, "Exec", request, out, err);
}

int supervisor_stop(int dir_fd, struct bh_err *err)
{
	/* Beyond the write-back's time, the supervisor is stuck, and is killed. */
	const struct ttrpc_request request = { &sandbox__v1__sandbox__descriptor, "Stop",
					       .timeout_ms = 2 * SANDBOX_WRITE_BACK_MS };
	struct bh_err failure;
	int result = call(dir_fd, &request, NULL, &failure);

	if (sandbox_record_destroy(dir_fd, err) < 0)
		return bh_err_result(err);
	if (result == 0 || result == -ESRCH)
		return 0;
	*err = failure;
	return bh_wrap(err, "the sandbox has stopped, but not cleanly");
}

/* A shim has one socket, to which each of its containers' folders has a link. */
int supervisor_observe(int dir_fd, const char *id, const char *method, void *reply,
		       struct bh_err *err)
{
	Supervisor__V1__ContainerRef request = SUPERVISOR__V1__CONTAINER_REF__INIT;
	bh_auto(bh_freep) char *counterpart = bh_format("%sOf", method);

	if (readlinkat(dir_fd, SUPERVISOR_SOCKET_NAME, &(char){ 0 }, 1) < 0)
		return supervisor_call(dir_fd, method, NULL, NULL, reply, err);
	request.id = (char *)id;
	return supervisor_call(dir_fd, counterpart, &request, NULL, reply, err);
}
