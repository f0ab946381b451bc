#include "guest.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "broker.h"

#define ANSWER_TIMEOUT_MS 120000

int guest_explain(int result, struct bh_err *err)
{
	if (result == -ETIMEDOUT)
		return bh_refuse(err, ETIMEDOUT, "the sandbox has not answered in time");
	if (result == -EPROTO)
		return guest_refuse_garbage(err);
	return result < 0 ? bh_refuse(err, EPIPE, "the connection to the sandbox was lost") : 0;
}

int guest_check(struct exchange *exchange, Serve__Opened **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Opened *opened = NULL;

	if (broker_call("Check", &exchange->access, NULL, &opened, err) < 0)
		return bh_err_result(err);
	free(exchange->access.id);
	exchange->access.id = bh_strdup(opened->id);
	if (out)
		*out = bh_take(&opened);
	return 0;
}

int guest_await(const struct exchange *exchange, int64_t deadline_ms, struct bh_err *err)
{
	struct pollfd watched[] = { { exchange->guest_fd, POLLIN },
				    { exchange->client_fd, POLLRDHUP } };

	deadline_ms = bh_min(deadline_ms, exchange->deadline_ms ?: deadline_ms);
	if (TEMP_FAILURE_RETRY(poll(watched, bh_countof(watched), bh_left_ms(deadline_ms))) <= 0)
		return guest_explain(-ETIMEDOUT, err);
	return watched[0].revents ? 0 : bh_refuse(err, ECANCELED, "the client has gone");
}

/* Returns whether an envd has answered. */
static int dial(struct exchange *exchange, Serve__Opened **opened, struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds pair = { 2, { -1, -1 } }, received = { 0 };
	uint8_t byte;

	bh_closep(&exchange->guest_fd);
	bh_message_free(bh_take(opened));
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair.fd) < 0)
		return bh_fail(err, EAGAIN, "make a socket");
	if (broker_call("Open", &exchange->access, &(struct bh_fds){ 1, { pair.fd[1] } }, opened,
			err) < 0)
		return bh_err_result(err);
	if (bh_receive(pair.fd[0], &byte, 1, &received, MSG_DONTWAIT) != 1 || received.count != 1)
		return bh_fail(err, EAGAIN, "receive the connection to the sandbox");
	exchange->guest_fd = bh_take_fd(&received.fd[0]);
	if (guest_await(exchange, bh_deadline_ms(ANSWER_TIMEOUT_MS), err) < 0)
		return bh_err_result(err);
	return bh_receive(exchange->guest_fd, &byte, 1, NULL, MSG_DONTWAIT) == 1;
}

/* envd starts with its first request, and again if the guest's root has killed it. */
static int connect_to_envd(struct exchange *exchange, Serve__Opened **opened, struct bh_err *err)
{
	int answered = dial(exchange, opened, err);

	if (answered != 0)
		return bh_min(answered, 0);
	exchange->access.has_start_envd = exchange->access.start_envd = true;
	answered = dial(exchange, opened, err);
	exchange->access.has_start_envd = exchange->access.start_envd = false;
	if (answered != 0)
		return bh_min(answered, 0);
	return bh_refuse(
		err, EPIPE,
		"the sandbox takes no connection: it has too many, or its memory was saved by a release that could not serve");
}

int guest_ask(struct exchange *exchange, const Envd__Request *asked, Envd__Reply **opening,
	      struct bh_err *err)
{
	bh_auto(bh_message_freep) Serve__Opened *opened = NULL;
	bh_auto(bh_message_freep) Envd__Reply *reply = NULL;
	Envd__Request request = *asked;

	if (envd__request__get_packed_size(asked) > ENVD_REQUEST_MAX - BH_MIB)
		return bh_refuse(err, EINVAL,
				 "a command with its variables may have at most 2 MiB");
	exchange->access.user = asked->user;
	exchange->access.path = asked->path;
	if (connect_to_envd(exchange, &opened, err) < 0)
		return bh_err_result(err);
	request.defaults = opened->defaults;
	if (guest_explain(
		    envd_send(exchange->guest_fd, &request, bh_deadline_ms(ANSWER_TIMEOUT_MS)),
		    err) < 0)
		return bh_err_result(err);
	return guest_receive(exchange, opening ?: &reply, err);
}

/* Makes the errno of a guest's system call one of those that choose a status. */
static int classify(uint32_t code)
{
	switch (code) {
	case ECONNREFUSED:
	case EEXIST:
	case EKEYREJECTED:
	case ENOENT:
	case ENOSYS:
		return (int)code;
	case EINVAL:
	case EISDIR:
	case ELOOP:
	case ENAMETOOLONG:
	case ENOTDIR:
	case ENOTEMPTY:
		return EINVAL;
	case EACCES:
	case EPERM:
	case EROFS:
		return EACCES;
	case EDQUOT:
	case ENOSPC:
		return ENOSPC;
	case EAGAIN:
	case EMFILE:
	case ENOMEM:
		return EDQUOT;
	default:
		return EIO;
	}
}

int guest_receive(const struct exchange *exchange, Envd__Reply **out, struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(ANSWER_TIMEOUT_MS);
	bh_auto(bh_message_freep) Envd__Reply *reply = NULL;

	if (guest_await(exchange, deadline_ms, err) < 0 ||
	    guest_explain(envd_receive(exchange->guest_fd, &envd__reply__descriptor, ENVD_REPLY_MAX,
				       &reply, deadline_ms),
			  err) < 0)
		return bh_err_result(err);
	if (reply->error)
		return bh_refuse(err, classify(reply->error->code), "%s", reply->error->text);
	*out = bh_take(&reply);
	return 0;
}

static int send_chunk(const struct exchange *exchange, const Envd__Chunk *chunk, struct bh_err *err)
{
	bh_auto(bh_message_freep) Envd__Reply *early = NULL;

	if (bh_wait_fd(exchange->guest_fd, POLLIN, 0) > 0)
		return guest_receive(exchange, &early, err) ?: guest_refuse_garbage(err);
	return guest_explain(
		envd_send(exchange->guest_fd, chunk, bh_deadline_ms(ANSWER_TIMEOUT_MS)), err);
}

int guest_send(const struct exchange *exchange, const void *data, size_t size, bool for_terminal,
	       struct bh_err *err)
{
	Envd__Chunk chunk = ENVD__CHUNK__INIT;

	chunk.has_data = true;
	chunk.has_for_terminal = chunk.for_terminal = for_terminal;
	for (size_t done = 0; done < size; done += chunk.data.len) {
		chunk.data = (ProtobufCBinaryData){ bh_min(size - done, ENVD_DATA_MAX),
						    (uint8_t *)data + done };
		if (send_chunk(exchange, &chunk, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

int guest_finish(const struct exchange *exchange, Envd__Reply **out, struct bh_err *err)
{
	Envd__Chunk chunk = ENVD__CHUNK__INIT;

	chunk.has_last = chunk.last = true;
	if (guest_explain(envd_send(exchange->guest_fd, &chunk, bh_deadline_ms(ANSWER_TIMEOUT_MS)),
			  err) < 0)
		return bh_err_result(err);
	return guest_receive(exchange, out, err);
}

static int health_begin(struct exchange *exchange, struct bh_err *err)
{
	exchange->access.has_health = exchange->access.health = true;
	return guest_check(exchange, NULL, err);
}

static int health_finish(struct exchange *exchange, struct bh_err *err)
{
	exchange->answer.status = 204;
	return 0;
}

const struct handler health_handler = {
	.cross_origin = true,
	.begin = health_begin,
	.finish = health_finish,
};
