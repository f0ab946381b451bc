#include "peer.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "link.h"
#include "protocol/envd_frame.h"
#include "protocol/serve_launch.h"

#define CALL_TIMEOUT_MS (15 * 60 * 1000) /* for a peer that lives, and never finishes */
#define SLOW_MS 1000
#define HANGING_MS 15000

int peer_self = PEER_NONE;

static _Atomic int64_t hanging_until_ms[SERVE_REPLICA_MAX + 1];

bool peer_is_hanging(uint32_t number)
{
	return bh_now_ms() < hanging_until_ms[number];
}

int peer_lease(struct ttrpc_request request, void *reply, struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds pair = { 2, { -1, -1 } }, received = { 0 };
	struct bh_fds lease = { 1 };
	uint8_t byte;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair.fd) < 0)
		return bh_fail(err, EAGAIN, "make a socket");
	lease.fd[0] = pair.fd[1];
	request.fds = &lease;
	if (broker_call_here(&request, reply, err) < 0)
		return bh_err_result(err);
	if (bh_receive(pair.fd[0], &byte, 1, &received, MSG_DONTWAIT) != 1 || received.count != 1)
		return bh_fail(err, EAGAIN, "receive a connection");
	return bh_take_fd(&received.fd[0]);
}

static int refuse_lost(uint32_t number, int code, const char *why, struct bh_err *err)
{
	return bh_refuse(err, code, "replica %u %s: %.300s", number,
			 code == ECONNRESET ? "was lost during the request" : "cannot be reached",
			 why);
}

static const char *explain(int result)
{
	return result == -ETIMEDOUT ? "it has not answered in time"
	       : result == -EPROTO  ? "it has answered with garbage"
				    : "it has closed the connection";
}

static int receive(int fd, Serve__PeerAnswer **answer)
{
	bh_message_free(bh_take(answer));
	return envd_receive(fd, &serve__peer_answer__descriptor, PEER_FRAME_MAX, answer,
			    bh_deadline_ms(SERVE_PEER_PATIENCE_MS));
}

static int await_greeting(int fd, uint32_t number, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__PeerAnswer *greeting = NULL;
	int result = receive(fd, &greeting);

	if (result < 0)
		return refuse_lost(number, EHOSTUNREACH, explain(result), err);
	if (greeting->version != PEER_VERSION)
		return refuse_lost(number, EHOSTUNREACH, "its release cannot work with this one",
				   err);
	if (greeting->replica != number)
		return refuse_lost(number, EHOSTUNREACH,
				   "another replica has the address that --peers gives it", err);
	return 0;
}

static int send_call(int fd, const struct ttrpc_request *request)
{
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	Serve__PeerCall call = SERVE__PEER_CALL__INIT;

	bh_message_pack(request->message, &packed);
	call.method = (char *)request->method;
	call.message = (ProtobufCBinaryData){ packed.size, packed.data };
	call.leases = request->fds != NULL;
	return envd_send(fd, &call, bh_deadline_ms(SERVE_PEER_PATIENCE_MS));
}

static int await_outcome(int fd, Serve__PeerAnswer **answer)
{
	int64_t deadline_ms = bh_deadline_ms(CALL_TIMEOUT_MS);
	int result;

	while ((result = receive(fd, answer)) == 0 && !(*answer)->has_reply && !(*answer)->failure)
		if (bh_left_ms(deadline_ms) == 0)
			return -ETIMEDOUT;
	return result;
}

int peer_ask(int fd, uint32_t number, const struct ttrpc_request *request, void *reply,
	     struct bh_err *err)
{
	const ProtobufCMethodDescriptor *method =
		protobuf_c_service_descriptor_get_method_by_name(request->service, request->method);
	bh_auto(bh_message_freep) Serve__PeerAnswer *answer = NULL;
	bh_auto(bh_message_freep) void *message = NULL;
	int result;

	if (await_greeting(fd, number, err) < 0)
		return bh_err_result(err);
	result = send_call(fd, request) ?: await_outcome(fd, &answer);
	if (result != 0)
		return refuse_lost(number, ECONNRESET, explain(result), err);
	if (answer->failure)
		return bh_refuse(err, (int)bh_min(answer->failure->code, EHWPOISON) ?: EIO, "%s",
				 answer->failure->text);
	message = protobuf_c_message_unpack(method->output, NULL, answer->reply.len,
					    answer->reply.data);
	if (!message)
		return refuse_lost(number, ECONNRESET, explain(-EPROTO), err);
	if (request->fds &&
	    bh_send(request->fds->fd[0], "", 1, &(struct bh_fds){ 1, { fd } }, MSG_DONTWAIT) < 0)
		return bh_fail(err, EAGAIN, "pass on the connection to replica %u", number);
	if (reply)
		*(void **)reply = bh_take(&message);
	return 0;
}

/* Returns the link. */
static int dial(uint32_t number, struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(SERVE_PEER_PATIENCE_MS);
	Serve__Peer peer = SERVE__PEER__INIT;
	int fd;

	peer.number = number;
	fd = peer_lease((struct ttrpc_request){ &serve__broker__descriptor, "DialPeer", &peer,
						.timeout_ms = SERVE_PEER_PATIENCE_MS },
			NULL, err);
	if (fd >= 0)
		fd = link_open(fd, false, deadline_ms, err);
	return fd >= 0 ? fd
		       : refuse_lost(number, EHOSTUNREACH,
				     fd == -ETIMEDOUT ? explain(fd) : err->text, err);
}

int peer_call(uint32_t number, const struct ttrpc_request *request, void *reply, struct bh_err *err)
{
	int64_t start_ms = bh_now_ms();
	bh_auto(bh_closep) int fd = dial(number, err);
	int result = fd < 0 ? fd : peer_ask(fd, number, request, reply, err);
	bool hangs = result == -EHOSTUNREACH && bh_now_ms() - start_ms > SLOW_MS;

	hanging_until_ms[number] = hangs ? bh_deadline_ms(HANGING_MS) : 0;
	return result;
}
