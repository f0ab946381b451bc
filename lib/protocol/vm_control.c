#include "protocol/vm_control.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/buffer.h"
#include "base/clock.h"

#define ERRNO_MAX 4095

struct launch launch_new(void)
{
	struct launch launch;

	memset(&launch, 0, sizeof(launch)); /* the padding too: this goes into the jail */
	launch.version = CONTROL_VERSION;
	for (size_t i = 0; i < LAUNCH_FD_COUNT; i++)
		launch.fds[i] = -1;
	return launch;
}

void launch_close(struct launch *launch)
{
	for (size_t i = 0; i < LAUNCH_FD_COUNT; i++)
		bh_closep(&launch->fds[i]);
}

int launch_send(int socket_fd, const struct launch *launch, struct bh_err *err)
{
	struct bh_fds fds = { 0 };
	ssize_t sent;

	for (size_t i = 0; i < LAUNCH_FD_COUNT; i++)
		if (launch->fds[i] >= 0)
			fds.fd[fds.count++] = launch->fds[i];
	sent = bh_send(socket_fd, launch, sizeof(*launch), &fds, 0);
	return sent < 0 ? bh_fail(err, (int)-sent, "send the VM its settings") : 0;
}

int launch_receive(int socket_fd, struct launch *out, struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds fds = { 0 };
	ssize_t got = bh_receive(socket_fd, out, sizeof(*out), &fds, 0);
	size_t next = 0;

	if (got <= 0)
		return bh_refuse(err, EPIPE, "no settings came: only bulkhead runs this program");
	if (got != sizeof(*out) || out->version != CONTROL_VERSION)
		return bh_refuse(err, EPROTO, "bulkhead-vm is from another release than bulkhead");
	for (size_t i = 0; i < LAUNCH_FD_COUNT; i++) {
		if (out->fds[i] < 0)
			continue;
		if (next == fds.count)
			return bh_fail(err, EMFILE, "receive the VM's descriptors");
		out->fds[i] = bh_take_fd(&fds.fd[next++]);
	}
	return 0;
}

void control_send_reply(int socket_fd, uint32_t serial, const struct bh_err *failure,
			const struct bh_fds *fds)
{
	struct control_reply reply = { .serial = serial };

	if (failure) {
		reply.code = -bh_err_result(failure);
		snprintf(reply.text, sizeof(reply.text), "%.*s", (int)sizeof(reply.text) - 1,
			 failure->text);
	}
	bh_send(socket_fd, &reply, sizeof(reply), fds, 0);
}

int control_await_reply(int socket_fd, uint32_t serial, int timeout_ms, struct bh_fds *fds,
			struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	struct control_reply reply;

	do {
		int left_ms = bh_left_ms(deadline_ms);

		if (left_ms == 0 || bh_wait_fd(socket_fd, POLLIN, left_ms) < 0)
			return bh_refuse(err, ETIMEDOUT, "the VM did not answer in %d ms",
					 timeout_ms);
		if (bh_receive(socket_fd, &reply, sizeof(reply), fds, MSG_DONTWAIT) !=
		    sizeof(reply))
			return bh_refuse(err, EPIPE, "the VM has ended");
	} while (reply.serial != serial);
	if (reply.code == 0)
		return 0;
	reply.text[sizeof(reply.text) - 1] = '\0';
	bh_defang(reply.text);
	return bh_refuse(err, reply.code > 0 && reply.code <= ERRNO_MAX ? reply.code : EIO, "%s",
			 reply.text);
}
