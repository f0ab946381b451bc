#include "agent/envd/envd.h"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include <linux/vm_sockets.h>

#include "agent/envd/request.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/spawn.h"
#include "base/thread.h"

#define ACCEPT_PAUSE_US 100000

static const struct {
	request_handler *handle;
	bool has_account;
} kinds[] = {
	[ENVD__REQUEST__KIND__START] = { command_start, true },
	[ENVD__REQUEST__KIND__ATTACH] = { command_attach },
	[ENVD__REQUEST__KIND__LIST] = { command_list },
	[ENVD__REQUEST__KIND__INPUT] = { command_input },
	[ENVD__REQUEST__KIND__CLOSE_INPUT] = { command_close_input },
	[ENVD__REQUEST__KIND__RESIZE] = { command_resize },
	[ENVD__REQUEST__KIND__SIGNAL] = { command_signal },
	[ENVD__REQUEST__KIND__STAT] = { files_stat, true },
	[ENVD__REQUEST__KIND__LIST_FOLDER] = { files_list, true },
	[ENVD__REQUEST__KIND__MAKE_FOLDER] = { files_make_folder, true },
	[ENVD__REQUEST__KIND__MOVE] = { files_move, true },
	[ENVD__REQUEST__KIND__REMOVE] = { files_remove, true },
	[ENVD__REQUEST__KIND__READ] = { files_read, true },
	[ENVD__REQUEST__KIND__WRITE] = { files_write, true },
	[ENVD__REQUEST__KIND__WATCH] = { watch_stream, true },
	[ENVD__REQUEST__KIND__ADD_WATCHER] = { watcher_add, true },
	[ENVD__REQUEST__KIND__POLL_WATCHER] = { watcher_poll },
	[ENVD__REQUEST__KIND__REMOVE_WATCHER] = { watcher_remove },
	[ENVD__REQUEST__KIND__DIAL] = { tunnel_dial },
};

int request_reply(const struct request *request, const Envd__Reply *reply, struct bh_err *err)
{
	static const Envd__Reply empty = ENVD__REPLY__INIT;
	int result = envd_send(request->fd, reply ?: &empty, BH_FOREVER);

	return result < 0 ? bh_fail(err, -result, "reply to the host") : 0;
}

int request_finish(const struct request *request, struct bh_err *err)
{
	Envd__Reply reply = ENVD__REPLY__INIT;

	reply.has_done = reply.done = true;
	return request_reply(request, &reply, err);
}

int request_receive(const struct request *request,
		    int (*take)(void *context, const Envd__Chunk *chunk, struct bh_err *err),
		    void *context, struct bh_err *err)
{
	for (;;) {
		bh_auto(bh_message_freep) Envd__Chunk *chunk = NULL;
		int result = envd_receive(request->fd, &envd__chunk__descriptor, ENVD_REQUEST_MAX,
					  &chunk, BH_FOREVER);

		if (result < 0)
			return bh_fail(err, -result, "receive from the host");
		if (take(context, chunk, err) < 0)
			return bh_err_result(err);
		if (chunk->last)
			return 0;
	}
}

static int handle(struct request *request, struct bh_err *err)
{
	size_t kind = request->asked->kind;

	if (kind >= bh_countof(kinds) || !kinds[kind].handle)
		return bh_refuse(
			err, ENOSYS,
			"the release that started this sandbox cannot do that: start a new one");
	if (kinds[kind].has_account && account_find(request->asked, &request->account, err) < 0)
		return bh_err_result(err);
	return kinds[kind].handle(request, err);
}

/* Closing with unread input could reset the connection before the host has read the error. */
static void send_error(int fd, struct bh_err *err)
{
	Envd__Reply reply = ENVD__REPLY__INIT;
	Envd__Error error = ENVD__ERROR__INIT;
	char unread[16 * BH_KIB];

	error.code = err->code;
	error.text = err->text;
	reply.error = &error;
	if (envd_send(fd, &reply, BH_FOREVER) == 0)
		while (bh_read_some(fd, unread, sizeof(unread)) > 0)
			continue;
}

static void *serve_connection(void *argument)
{
	bh_auto(bh_message_freep) Envd__Request *asked = NULL;
	struct request request = { .fd = (int)(intptr_t)argument };
	struct bh_err err;

	if (envd_send_bytes(request.fd, &(uint8_t){ ENVD_VERSION }, 1, BH_FOREVER) == 0 &&
	    envd_receive(request.fd, &envd__request__descriptor, ENVD_REQUEST_MAX, &asked,
			 BH_FOREVER) == 0) {
		request.asked = asked;
		if (handle(&request, &err) < 0 && request.fd >= 0)
			send_error(request.fd, &err);
	}
	account_free(&request.account);
	bh_closep(&request.fd);
	return NULL;
}

/* With vsock_loopback, any process in the guest could connect, and so become root. */
static void accept_from_host(int listener_fd)
{
	struct sockaddr_vm peer = { 0 };
	socklen_t size = sizeof(peer);
	int fd = accept4(listener_fd, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC);
	struct bh_err err;

	if (fd < 0) {
		usleep(ACCEPT_PAUSE_US);
	} else if (peer.svm_cid != VMADDR_CID_HOST) {
		close(fd);
	} else if (bh_thread_start(NULL, serve_connection, (void *)(intptr_t)fd, &err) < 0) {
		envd_send_bytes(fd, &(uint8_t){ ENVD_VERSION }, 1, BH_FOREVER);
		send_error(fd, &err);
		close(fd);
	}
}

static _Noreturn void serve(int listener_fd)
{
	struct bh_err err;

	if (bh_daemonize(BH_FD_NULL, &listener_fd, 1, &err) < 0)
		_exit(EXIT_FAILURE);
	bh_write_setting(AT_FDCWD, "/proc/self/oom_score_adj", "-1000", &err);
	for (;;)
		accept_from_host(listener_fd);
}

int envd_start(struct bh_err *err)
{
	bh_auto(bh_closep) int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_vm any = { .svm_family = AF_VSOCK,
				   .svm_cid = VMADDR_CID_ANY,
				   .svm_port = ENVD__PORT__PORT };
	pid_t pid;

	if (fd < 0 || bind(fd, (struct sockaddr *)&any, sizeof(any)) < 0 ||
	    listen(fd, SOMAXCONN) < 0)
		return errno == EADDRINUSE ? 0 : bh_fail(err, errno, "listen for the host");
	pid = fork();
	if (pid == 0)
		serve(fd);
	return pid < 0 ? bh_fail(err, errno, "fork") : 0;
}
