#include "base/alloc.h"
#include "base/message.h"
#include "ttrpc/server.h"

#define CALLS_MAX 4096 /* in flight on one connection */

struct ttrpc_call {
	struct connection *connection;
	struct ttrpc_server *server;
	uint32_t stream;
	atomic_uint references; /* one until it is answered, and one while the handler runs */
	struct registration registration;
	const struct ttrpc_method *method;
	void *request;
	struct bh_fds fds;
};

void *ttrpc_context(const struct ttrpc_call *call)
{
	return call->registration.context;
}

struct bh_fds *ttrpc_fds(struct ttrpc_call *call)
{
	return &call->fds;
}

bool ttrpc_is_abandoned(struct ttrpc_call *call)
{
	bh_guard(&call->connection->lock);

	return call->connection->watch.fd < 0;
}

static void call_release(struct ttrpc_call *call)
{
	if (atomic_fetch_sub(&call->references, 1) > 1)
		return;
	connection_release(call->connection);
	bh_message_free(call->request);
	bh_fds_close(&call->fds);
	free(call);
}

static int respond(struct ttrpc_call *call, const Ttrpc__Response *response)
{
	bh_auto(bh_buf_free) struct bh_buf frame = { 0 };

	if (wire_append(&frame, WIRE_RESPONSE, call->stream, response) < 0)
		return -EMSGSIZE;
	connection_send(call->connection, &frame);
	return 0;
}

/* Replaces the bytes that are not UTF-8, for which Go would refuse the whole message. */
static void mend_utf8(char *text)
{
	while (*text) {
		size_t size = bh_utf8_size(text);

		if (size == 0)
			*text++ = '?';
		text += size;
	}
}

static void respond_with_error(struct ttrpc_call *call, const struct bh_err *err)
{
	bh_auto(bh_freep) char *text = bh_strdup(err->text);
	Ttrpc__Response response = TTRPC__RESPONSE__INIT;
	Ttrpc__Status status = TTRPC__STATUS__INIT;

	mend_utf8(text);
	wire_status_from_error(err, &status);
	status.message = text;
	response.status = &status;
	respond(call, &response);
}

static void respond_with_message(struct ttrpc_call *call, const void *message)
{
	Ttrpc__Response response = TTRPC__RESPONSE__INIT;
	Ttrpc__Status status = TTRPC__STATUS__INIT;
	struct bh_err err;

	response.status = &status;
	response.payload = wire_pack(message);
	if (respond(call, &response) < 0) {
		bh_err_set(&err, EMSGSIZE, false, "the reply is too large for a ttrpc frame");
		respond_with_error(call, &err);
	}
	free(response.payload.data);
}

int ttrpc_reply_error(struct ttrpc_call *call, const struct bh_err *err)
{
	respond_with_error(call, err);
	call_release(call);
	return TTRPC_LATER;
}

int ttrpc_reply(struct ttrpc_call *call, const void *message)
{
	respond_with_message(call, message);
	call_release(call);
	return TTRPC_LATER;
}

static void run_handler(struct ttrpc_call *call)
{
	const struct ttrpc_service *service = call->registration.service;
	struct bh_err err = { .code = EIO, .kind = BH_ERR_INTERNAL };
	int result;

	atomic_fetch_add(&call->references, 1);
	result = call->method->handle(call, call->request, &err);
	if (result < 0 && service->word_error)
		service->word_error(call->method->name, call->request, &err);
	if (result < 0)
		respond_with_error(call, &err);
	else if (result != TTRPC_LATER)
		respond_with_message(call, NULL);
	if (result != TTRPC_LATER)
		atomic_fetch_sub(&call->references, 1);
	call_release(call);
}

static void *handler_thread(void *argument)
{
	struct ttrpc_call *call = argument;
	struct ttrpc_server *server = call->server;

	run_handler(call);
	server_release_thread(server);
	return NULL;
}

static int find_method(struct ttrpc_call *call, const Ttrpc__Request *envelope)
{
	for (size_t i = 0; i < call->server->registration_count; i++) {
		const struct ttrpc_service *service = call->server->registrations[i].service;

		if (!bh_streq(service->name ?: service->descriptor->name, envelope->service))
			continue;
		call->registration = call->server->registrations[i];
		for (call->method = service->methods; call->method->name; call->method++)
			if (bh_streq(call->method->name, envelope->method))
				return 0;
	}
	return -ENOSYS;
}

static int start_call(struct ttrpc_call *call, const Ttrpc__Request *envelope, struct bh_err *err)
{
	const ProtobufCMethodDescriptor *method = NULL;

	if (find_method(call, envelope) == 0)
		method = protobuf_c_service_descriptor_get_method_by_name(
			call->registration.service->descriptor, envelope->method);
	if (!method) /* as any other server says it: see ttrpc_peer_lacks_method */
		return bh_refuse_as(err, BH_ERR_UNKNOWN, ENOSYS, "%s has no method %s",
				    envelope->service, envelope->method);
	if (call->connection->references > CALLS_MAX)
		return bh_refuse(err, EAGAIN, "more than %d calls at once", CALLS_MAX);
	call->request = wire_unpack(method->input, envelope->payload.data, envelope->payload.len);
	if (!call->request)
		return bh_refuse(err, EINVAL, "malformed %s request", envelope->method);

	if (!call->registration.service->threaded) {
		run_handler(call);
		return 0;
	}
	server_count_thread(call->server);
	if (bh_thread_start(NULL, handler_thread, call, err) == 0)
		return 0;
	server_release_thread(call->server);
	return bh_err_result(err);
}

int dispatch_frame(struct connection *connection)
{
	struct wire_frame *frame = &connection->frame;
	bh_auto(bh_message_freep) Ttrpc__Request *envelope =
		wire_unpack(&ttrpc__request__descriptor, frame->body.data, frame->body.size);
	struct ttrpc_call *call;
	struct bh_err err;

	if (!envelope)
		return -EPROTO;
	call = bh_new(struct ttrpc_call);
	call->connection = connection;
	call->server = connection->server;
	call->stream = frame->stream;
	call->references = 1;
	call->fds = frame->fds;
	frame->fds.count = 0;
	atomic_fetch_add(&connection->references, 1);
	if (start_call(call, envelope, &err) < 0)
		ttrpc_reply_error(call, &err);
	return 0;
}
