/* There is no reader thread: one of the waiting callers reads for all of them. */
#include <poll.h>
#include <sys/socket.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/message.h"
#include "base/thread.h"
#include "ttrpc/wire.h"

struct waiter {
	uint32_t stream;
	Ttrpc__Response *response;
	struct waiter *prev, *next;
};

struct ttrpc_client {
	int fd;
	struct wire_frame frame; /* belongs to the caller that is reading */

	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool sending, reading;
	int failure; /* -errno, once the connection is of no more use */
	uint32_t next_stream;
	struct waiter *waiters;
};

struct ttrpc_client *ttrpc_client_new(int fd)
{
	struct ttrpc_client *client = bh_new(struct ttrpc_client);

	client->fd = fd;
	client->next_stream = 1;
	pthread_mutex_init(&client->lock, NULL);
	pthread_cond_init(&client->changed, NULL);
	return client;
}

static void give_up(struct ttrpc_client *client, int failure)
{
	client->failure = client->failure ?: failure;
	shutdown(client->fd, SHUT_RDWR);
	pthread_cond_broadcast(&client->changed);
}

void ttrpc_client_shutdown(struct ttrpc_client *client)
{
	bh_guard(&client->lock);

	give_up(client, -ENOTCONN);
}

void ttrpc_client_reconnect(struct ttrpc_client *client, int fd)
{
	bh_guard(&client->lock);

	close(client->fd);
	wire_frame_clear(&client->frame);
	client->fd = fd;
	client->failure = 0;
}

void ttrpc_client_free(struct ttrpc_client *client)
{
	if (!client)
		return;
	close(client->fd);
	wire_frame_clear(&client->frame);
	free(client);
}

static int send_frame(int fd, const struct bh_buf *frame, const struct bh_fds *fds,
		      int64_t deadline_ms)
{
	for (size_t done = 0; done < frame->size;) {
		ssize_t sent = bh_send(fd, frame->data + done, frame->size - done,
				       done ? NULL : fds, MSG_DONTWAIT);

		if (sent >= 0)
			done += sent;
		else if (sent != -EAGAIN)
			return -ENOTCONN;
		else if (bh_wait_fd(fd, POLLOUT, bh_left_ms(deadline_ms)) < 0)
			return -ETIMEDOUT;
	}
	return 0;
}

/*
 * Sends a request. Like the next two functions it needs the lock, and lets go of it while it
 * blocks.
 */
static int send_request(struct ttrpc_client *client, const Ttrpc__Request *envelope,
			const struct bh_fds *fds, struct waiter *waiter, int64_t deadline_ms)
{
	bh_auto(bh_buf_free) struct bh_buf frame = { 0 };
	int result;

	while (client->sending)
		if (!bh_cond_wait(&client->changed, &client->lock, deadline_ms))
			return -ETIMEDOUT;
	if (wire_append(&frame, WIRE_REQUEST, client->next_stream, envelope) < 0)
		return -EMSGSIZE;
	waiter->stream = client->next_stream;
	client->next_stream += 2;

	client->sending = true;
	pthread_mutex_unlock(&client->lock);
	result = send_frame(client->fd, &frame, fds, deadline_ms);
	pthread_mutex_lock(&client->lock);
	client->sending = false;
	pthread_cond_broadcast(&client->changed);
	if (result < 0)
		give_up(client, -ENOTCONN); /* half a frame may be out */
	return result;
}

static int deliver(struct ttrpc_client *client)
{
	struct wire_frame *frame = &client->frame;
	struct waiter *waiter;

	DL_SEARCH_SCALAR(client->waiters, waiter, stream, frame->stream);
	if (!waiter || waiter->response)
		return 0; /* its caller stopped waiting */
	waiter->response =
		wire_unpack(&ttrpc__response__descriptor, frame->body.data, frame->body.size);
	return waiter->response ? 0 : -EPROTO;
}

static void read_response(struct ttrpc_client *client, int64_t deadline_ms)
{
	int result = -EAGAIN;

	client->reading = true;
	pthread_mutex_unlock(&client->lock);
	if (bh_wait_fd(client->fd, POLLIN, bh_left_ms(deadline_ms)) > 0)
		result = wire_receive(client->fd, WIRE_RESPONSE, &client->frame);
	pthread_mutex_lock(&client->lock);
	client->reading = false;
	pthread_cond_broadcast(&client->changed);

	if (result == -EAGAIN)
		return;
	if (result == 0)
		result = deliver(client);
	wire_frame_clear(&client->frame);
	if (result < 0)
		give_up(client, result);
}

static int exchange(struct ttrpc_client *client, const Ttrpc__Request *envelope,
		    const struct ttrpc_request *request, Ttrpc__Response **out)
{
	int64_t deadline_ms = bh_deadline_ms(request->timeout_ms ?: BH_FOREVER);
	struct waiter waiter = { 0 };
	int result;
	bh_guard(&client->lock);

	DL_APPEND(client->waiters, &waiter);
	result = send_request(client, envelope, request->fds, &waiter, deadline_ms);
	while (result == 0 && !waiter.response) {
		if (client->failure)
			result = client->failure;
		else if (bh_left_ms(deadline_ms) == 0)
			result = -ETIMEDOUT;
		else if (client->reading)
			bh_cond_wait(&client->changed, &client->lock, deadline_ms);
		else
			read_response(client, deadline_ms);
	}
	DL_DELETE(client->waiters, &waiter);
	*out = waiter.response;
	return result;
}

static int explain(const struct ttrpc_request *request, int result, struct bh_err *err)
{
	switch (result) {
	case -ETIMEDOUT:
		return bh_refuse(err, ETIMEDOUT, "%s got no answer within %g s", request->method,
				 request->timeout_ms / 1000.0);
	case -EMSGSIZE:
		return bh_refuse(err, EMSGSIZE, "the %s request is larger than %d MiB",
				 request->method, (int)(TTRPC_BODY_MAX / BH_MIB));
	case -EPROTO:
		return bh_refuse_as(err, BH_ERR_TRANSPORT, ENOTCONN, "%s got a malformed answer",
				    request->method);
	default:
		return bh_refuse_as(err, BH_ERR_TRANSPORT, ENOTCONN,
				    "the connection was lost during %s", request->method);
	}
}

int ttrpc_call(struct ttrpc_client *client, const struct ttrpc_request *request, void *reply,
	       struct bh_err *err)
{
	const ProtobufCMethodDescriptor *method =
		protobuf_c_service_descriptor_get_method_by_name(request->service, request->method);
	bh_auto(bh_message_freep) Ttrpc__Response *response = NULL;
	Ttrpc__Request envelope = TTRPC__REQUEST__INIT;
	void *output;
	int result;

	if (!method)
		return bh_refuse(err, ENOSYS, "%s has no method %s", request->service->name,
				 request->method);
	envelope.service = (char *)request->service->name;
	envelope.method = (char *)request->method;
	envelope.payload = wire_pack(request->message);
	result = exchange(client, &envelope, request, &response);
	free(envelope.payload.data);
	if (result < 0 || !response)
		return explain(request, result, err);

	if (response->status && response->status->code != 0)
		return wire_status_to_error(response->status, err);
	if (!reply)
		return 0;
	output = wire_unpack(method->output, response->payload.data, response->payload.len);
	if (!output)
		return explain(request, -EPROTO, err);
	*(void **)reply = output;
	return 0;
}
