#include "server.h"

#include <microhttpd.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/thread.h"
#include "exchange.h"
#include "net/endpoint.h"
#include "present.h"
#include "tunnel.h"

#define CONNECTIONS_MAX 4096
#define CONNECTION_MEMORY (128 * BH_KIB) /* it holds a request's head, and the buffers */
#define STACK_SIZE (512 * BH_KIB)
#define BLOCK_SIZE (64 * BH_KIB)
#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

/* The library's own timeout starts anew with each byte, and counts the time that a guest takes. */
#define HEAD_TIMEOUT_MS 15000  /* for a whole head, from the connection or its first line */
#define BODY_TIMEOUT_MS 60000  /* for a whole body that is kept, or thrown away */
#define IDLE_TIMEOUT_MS 120000 /* between requests, and between the pieces of a stream */

/* Beyond this, a failed request is answered at once, though a reset may lose the answer. */
#define DRAINED_MAX (32 * BH_MIB)

struct client {
	int fd;
	char peer[INET6_ADDRSTRLEN];
	_Atomic int64_t deadline_ms; /* BH_FOREVER while it waits for us */
	struct client *prev, *next;

	char *target;
	struct header *headers;
	struct exchange exchange; /* with a path while there is one */
	int64_t body_deadline_ms;
};

static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER;
static struct client *clients;

void server_enforce_deadlines(int64_t now_ms)
{
	bh_guard(&clients_lock);

	for (const struct client *client = clients; client; client = client->next) {
		int64_t deadline_ms = client->deadline_ms;

		if (deadline_ms != BH_FOREVER && deadline_ms < now_ms)
			shutdown(client->fd, SHUT_RDWR);
	}
}

static void end_request(struct client *client)
{
	exchange_free(&client->exchange);
	client->exchange = (struct exchange){ 0 };
	free(bh_take(&client->headers));
	free(bh_take(&client->target));
}

static struct client *client_new(struct MHD_Connection *connection)
{
	struct net_endpoint peer = net_endpoint_from_sockaddr(
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
			->client_addr);
	struct client *client = bh_new(struct client);

	client->fd =
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
	client->deadline_ms = bh_deadline_ms(HEAD_TIMEOUT_MS);
	net_address_text(&peer, client->peer);
	return client;
}

/* The library closes the socket only after the second call. */
static void on_connection(void *unused, struct MHD_Connection *connection, void **context,
			  enum MHD_ConnectionNotificationCode event)
{
	struct client *client = *context;
	bh_guard(&clients_lock);

	if (event == MHD_CONNECTION_NOTIFY_STARTED) {
		*context = client = client_new(connection);
		DL_APPEND(clients, client);
	} else if (client) {
		DL_DELETE(clients, client);
		end_request(client);
		free(client);
	}
}

/* Only here is the target whole, and as it was sent. */
static void *on_target(void *unused, const char *target, struct MHD_Connection *connection)
{
	struct client *client =
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
			->socket_context;

	end_request(client);
	client->target = bh_strdup(target ?: "");
	client->deadline_ms = bh_deadline_ms(HEAD_TIMEOUT_MS);
	return client;
}

static void on_completed(void *unused, struct MHD_Connection *connection, void **context,
			 enum MHD_RequestTerminationCode why)
{
	struct client *client = *context;

	if (!client)
		return;
	end_request(client);
	if (client->deadline_ms != BH_FOREVER) /* as it is in a tunnel */
		client->deadline_ms = bh_deadline_ms(IDLE_TIMEOUT_MS);
}

static enum MHD_Result add_header(void *context, enum MHD_ValueKind kind, const char *name,
				  const char *value)
{
	struct client *client = context;

	client->headers[client->exchange.header_count++] = (struct header){ name, value ?: "" };
	return MHD_YES;
}

static void begin(struct client *client, struct MHD_Connection *connection, const char *method)
{
	int count = MHD_get_connection_values(connection, MHD_HEADER_KIND, NULL, NULL);

	client->headers = bh_alloc(count + 1, sizeof(struct header));
	client->exchange = (struct exchange){ method, client->target, client->peer, client->headers,
					      .client_fd = client->fd };
	MHD_get_connection_values(connection, MHD_HEADER_KIND, add_header, client);
	exchange_begin(&client->exchange);
	client->body_deadline_ms = bh_deadline_ms(BODY_TIMEOUT_MS);
}

static ssize_t on_read(void *context, uint64_t position, char *out, size_t room)
{
	struct client *client = context;
	ssize_t size;

	client->deadline_ms = BH_FOREVER;
	size = exchange_read(&client->exchange, out, room);
	client->deadline_ms = bh_deadline_ms(IDLE_TIMEOUT_MS);
	if (size < 0)
		return MHD_CONTENT_READER_END_WITH_ERROR;
	return size ?: MHD_CONTENT_READER_END_OF_STREAM;
}

struct upgraded {
	struct tunnel tunnel;
	struct MHD_UpgradeResponseHandle *handle;
};

static void *run_upgraded(void *argument)
{
	bh_auto(bh_freep) struct upgraded *upgraded = argument;
	struct tunnel *tunnel = &upgraded->tunnel;

	if (tunnel->guest_fd >= 0)
		tunnel_run(tunnel);
	bh_closep(&tunnel->guest_fd);
	bh_buf_free(&tunnel->to_client);
	bh_buf_free(&tunnel->to_guest);
	MHD_upgrade_action(upgraded->handle, MHD_UPGRADE_ACTION_CLOSE);
	return NULL;
}

/* The connection's own thread must return, since it does the TLS of the tunnel. */
static void on_upgraded(void *context, struct MHD_Connection *connection, void *request,
			const char *early, size_t early_size, MHD_socket fd,
			struct MHD_UpgradeResponseHandle *handle)
{
	struct upgraded *upgraded = bh_new(struct upgraded);
	struct client *client = context;
	struct exchange *exchange = &client->exchange;
	struct bh_err ignored;

	client->deadline_ms = BH_FOREVER;
	*upgraded =
		(struct upgraded){ { fd, bh_take_fd(&exchange->guest_fd), exchange->answer.body },
				   handle };
	exchange->answer.body = (struct bh_buf){ 0 };
	bh_buf_append(&upgraded->tunnel.to_guest, early ?: "", early_size);
	if (bh_thread_start(NULL, run_upgraded, upgraded, &ignored) == 0)
		return;
	bh_closep(&upgraded->tunnel.guest_fd);
	run_upgraded(upgraded);
}

static struct MHD_Response *make_response(struct client *client)
{
	const struct answer *answer = &client->exchange.answer;

	if (answer->upgrades)
		return MHD_create_response_for_upgrade(on_upgraded, client);
	if (answer->streams) /* SIZE_UNKNOWN is the library's value too */
		return MHD_create_response_from_callback(answer->size, BLOCK_SIZE, on_read, client,
							 NULL);
	return MHD_create_response_from_buffer(answer->body.size, answer->body.data,
					       MHD_RESPMEM_MUST_COPY);
}

static enum MHD_Result respond(struct client *client, struct MHD_Connection *connection)
{
	const struct answer *answer = &client->exchange.answer;
	struct bh_reader headers = { answer->headers.data, answer->headers.size };
	struct MHD_Response *response = make_response(client);
	enum MHD_Result result;

	client->deadline_ms = bh_deadline_ms(IDLE_TIMEOUT_MS);
	if (!response)
		return MHD_NO;
	while (headers.left > 0) {
		const char *name = bh_read_string(&headers);

		MHD_add_response_header(response, name, bh_read_string(&headers));
	}
	present_count_answer(answer->status);
	result = MHD_queue_response(connection, answer->status, response);
	MHD_destroy_response(response);
	return result;
}

/* The library takes an answer only before the body or after it. The first ends the connection. */
static bool is_worth_draining(const struct exchange *exchange)
{
	return !exchange_header(exchange, "Expect") &&
	       (exchange->body_size <= DRAINED_MAX || exchange->body_size == SIZE_UNKNOWN);
}

static enum MHD_Result on_request(void *unused, struct MHD_Connection *connection, const char *path,
				  const char *method, const char *version, const char *data,
				  size_t *size, void **context)
{
	struct client *client = *context;
	struct exchange *exchange = &client->exchange;

	client->deadline_ms = BH_FOREVER;
	if (!exchange->path) {
		begin(client, connection, method);
		if (exchange->answer.status && !is_worth_draining(exchange))
			return respond(client, connection);
	} else if (*size > 0) {
		exchange_feed(exchange, data, *size);
		*size = 0;
	} else {
		exchange_finish(exchange);
		return respond(client, connection);
	}
	client->deadline_ms = exchange->admitted && exchange->handler->feed
				      ? bh_deadline_ms(IDLE_TIMEOUT_MS)
				      : client->body_deadline_ms;
	return MHD_YES;
}

int server_start(int listener_fd, const Serve__FrontConfig *config, struct bh_err *err)
{
	unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
			 MHD_USE_ITC | MHD_ALLOW_UPGRADE | (config->certificate ? MHD_USE_TLS : 0);
	const struct MHD_OptionItem options[] = {
		{ MHD_OPTION_LISTEN_SOCKET, listener_fd },
		{ MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX },
		{ MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY },
		{ MHD_OPTION_THREAD_STACK_SIZE, STACK_SIZE },
		{ MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)on_connection },
		{ MHD_OPTION_URI_LOG_CALLBACK, (intptr_t)on_target },
		{ MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)on_completed },
		{ config->certificate ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
		  config->certificate },
		{ MHD_OPTION_HTTPS_MEM_KEY, 0, config->tls_key },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES },
		{ MHD_OPTION_END },
	};

	front_domain = config->domain;
	front_has_tls = config->certificate != NULL;
	if (MHD_start_daemon(flags, 0, NULL, NULL, on_request, NULL, MHD_OPTION_ARRAY, options,
			     MHD_OPTION_END))
		return 0;
	if (config->certificate)
		return bh_refuse(
			err, EINVAL,
			"--tls-cert and --tls-key must be a certificate and its unencrypted key, in PEM");
	return bh_refuse(err, EIO, "libmicrohttpd did not start");
}
