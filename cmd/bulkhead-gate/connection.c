#include <poll.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "gate.h"

#define CHUNK_SIZE RELAY_FRAME_DATA_MAX
#define END_POLL_MAX_MS 500

/* One direction. Nothing more is read while something is unsent. */
struct flow {
	struct channel *from, *to;
	struct bh_buf unsent;
	enum {
		OPEN,
		ENDING, /* its source has ended cleanly, and the receiver is yet to be told */
		DONE
	} state;
};

struct connection {
	struct permit permit;
	struct route route;
	struct relay_link link;
	struct channel guest, server;
	struct flow out, in;
	bool server_hung_up;
	int end_poll_ms;

	enum {
		FIRST_BYTES,
		HELLO,
		FILTERED,
		OPAQUE
	} phase;
	struct bh_buf start; /* what the guest has sent, until the phase is one of the last two */
	struct tls_hello hello;
	struct http_filter http;
	bool reported; /* the refusal that is ending it */

	struct headers headers; /* if there are any, we end TLS ourselves */
	struct http_field proxy_credentials;
	uint8_t chunk[CHUNK_SIZE];
};

static int check_name(struct connection *c, Gate__Event__Kind kind, const char *name,
		      struct bh_err *err)
{
	int result = decide_name(&c->permit, kind, name, err);

	c->reported = result < 0;
	return result;
}

static int check_host(struct http_filter *filter, const char *name, struct bh_err *err)
{
	struct connection *c = bh_container_of(filter, struct connection, http);

	if (!c->guest.tls) {
		if (check_name(c, GATE__EVENT__KIND__HTTP, name, err) < 0)
			return bh_err_result(err);
		if (filter->origin)
			route_aim(&c->route, &c->permit, name);
		return 0;
	}
	if (bh_streq(name, c->hello.name))
		return 0;
	return bh_refuse(err, EPERM, "a request for %s may not use a connection to %s",
			 name ?: "an address", c->hello.name);
}

/*
 * Terminates TLS on both sides. The server's comes first, so that the guest gets the version of
 * HTTP that the server chose. If that fails, the guest's goes on, so that it can be told why.
 */
static int end_tls(struct connection *c, struct bh_err *err)
{
	const struct tls_hello *hello = &c->hello;
	const char *protocol =
		hello->offers_http_2 && !hello->offers_http_1 ? TLS_ALPN_HTTP_2 : NULL;
	int result = authority_connect(&c->server, hello, &protocol, err);

	if (authority_accept(&c->guest, hello->name, &c->start, protocol, err) < 0)
		return bh_err_result(err);
	c->phase = FILTERED;
	c->http.sniff = false;
	if (bh_streq(protocol, TLS_ALPN_HTTP_2))
		http_filter_expect_version_2(&c->http);
	return result;
}

/* A tunnel leads to a name, and the hello may give another of those that share the address. */
static int follow_name(struct connection *c, struct bh_err *err)
{
	if (route_suits(&c->route, &c->permit))
		return 0;
	c->reported = true;
	if (route_open(&c->route, &c->permit, &c->server) < 0)
		return bh_refuse(err, EPROTO, "the server cannot be reached");
	c->reported = c->server_hung_up = false;
	return c->route.awaits_request ? route_open_tunnel(&c->route, &c->server, err) : 0;
}

static int read_hello(struct connection *c, struct bh_err *err)
{
	int result = tls_hello_parse(c->start.data, c->start.size, &c->hello);
	const char *name = c->hello.name[0] ? c->hello.name : NULL;

	if (result == -EAGAIN)
		return 0;
	if (result < 0 && !c->permit.by_address)
		return bh_refuse(err, EBADMSG, "the TLS hello is malformed");
	if (result == 0 &&
	    (check_name(c, GATE__EVENT__KIND__TLS, name, err) < 0 || follow_name(c, err) < 0))
		return bh_err_result(err);
	/* Only TLS gets headers: in the clear, nothing would prove who the server is. */
	if (result == 0 &&
	    headers_begin(&c->headers, c->hello.name, &c->permit, c->link.stream.fd, &c->http))
		return end_tls(c, err);
	c->phase = OPAQUE;
	bh_buf_append(&c->out.unsent, c->start.data, c->start.size);
	bh_buf_free(&c->start);
	return 0;
}

/* Has the proxy forward each request, as a client that knew of it would. */
static void forward_requests(struct connection *c)
{
	c->proxy_credentials =
		(struct http_field){ "Proxy-Authorization", c->route.proxy->authorization };
	c->http.secrets = &c->proxy_credentials;
	c->http.secret_count = c->proxy_credentials.value != NULL;
	c->http.origin = c->route.origin;
	c->http.sniff = c->route.awaits_request = false;
}

static int read_first_bytes(struct connection *c, struct bh_err *err)
{
	int is_tls = tls_begins(c->start.data, c->start.size);
	int result;

	if (is_tls == -EAGAIN)
		return 0;
	c->phase = is_tls ? HELLO : FILTERED;
	if (c->route.awaits_request && !is_tls && proxy_can_forward(c->start.data, c->start.size))
		forward_requests(c);
	if (c->route.awaits_request && route_open_tunnel(&c->route, &c->server, err) < 0)
		return bh_err_result(err);
	if (is_tls)
		return read_hello(c, err);
	result = http_filter_feed(&c->http, c->start.data, c->start.size, &c->out.unsent, err);
	bh_buf_free(&c->start);
	return result;
}

/* Queues what the server may have of a chunk from the guest. */
static int inspect(struct connection *c, size_t size, struct bh_err *err)
{
	if (c->phase == FILTERED)
		return http_filter_feed(&c->http, c->chunk, size, &c->out.unsent, err);
	bh_buf_append(c->phase == OPAQUE ? &c->out.unsent : &c->start, c->chunk, size);
	if (c->phase == FIRST_BYTES)
		return read_first_bytes(c, err);
	return c->phase == HELLO ? read_hello(c, err) : 0;
}

static bool holds_bytes(const struct connection *c)
{
	return c->phase == FILTERED ? http_filter_holds_bytes(&c->http) : c->start.size > 0;
}

/* Returns 1 after progress, 0 if it must wait, or -errno for a refusal. */
static int read_chunk(struct connection *c, struct flow *flow, struct bh_err *err)
{
	ssize_t size = channel_read(flow->from, c->chunk, sizeof(c->chunk));

	if (size == -EAGAIN)
		return 0;
	/* Half a hello or half a head cannot be checked, so the server never gets it. */
	if (size == 0 && flow == &c->out && holds_bytes(c))
		size = -EPROTO;
	if (size <= 0) {
		flow->state = size == 0 ? ENDING : DONE;
		/* A side that has broken its protocol counts as reset. */
		if (size == -EPROTO && flow == &c->in)
			c->link.socket.broken = true;
		else if (size == -EPROTO)
			c->link.stream.closed = true;
	} else if (flow == &c->in) {
		if (c->phase != OPAQUE && http_filter_observe(&c->http, c->chunk, size, err) < 0)
			return route_blame_proxy(&c->route, err);
		bh_buf_append(&flow->unsent, c->chunk, size);
	} else if (inspect(c, size, err) < 0) {
		return bh_err_result(err);
	}
	return 1;
}

/* Reads the frames that follow the guest's data, which say what became of ours. */
static int read_last_frames(struct connection *c)
{
	ssize_t size = channel_read_raw(&c->guest, c->chunk, sizeof(c->chunk));

	if (!c->link.stream.closed)
		c->guest.waits_for |= POLLIN;
	return size > 0;
}

/* Takes one step in one direction: a write, a read or an end. Returns what read_chunk does. */
static int advance(struct connection *c, struct flow *flow, struct bh_err *err)
{
	if (flow->unsent.size) {
		ssize_t sent = channel_write(flow->to, flow->unsent.data, flow->unsent.size);

		if (sent == -EAGAIN)
			return 0;
		c->link.dropped |= sent < 0 && flow == &c->out;
		bh_buf_consume(&flow->unsent, sent < 0 ? flow->unsent.size : (size_t)sent);
		return 1;
	}
	if (flow == &c->out && c->http.backlog.size)
		return http_filter_resume(&c->http, &flow->unsent, err) ?: 1;
	if (flow->state == OPEN)
		return read_chunk(c, flow, err);
	if (flow->state == DONE)
		return flow == &c->out ? read_last_frames(c) : 0;
	if (channel_end(flow->to, flow->from->truncated) == -EAGAIN)
		return 0;
	flow->state = DONE;
	return 1;
}

/*
 * Waits until either side is ready. One that has hung up always is, so it is watched only while
 * something waits for it.
 */
static void await_progress(struct connection *c)
{
	struct relay_stream *stream = &c->link.stream;
	struct relay_socket *socket = &c->link.socket;
	short guest = (short)(c->guest.waits_for | (stream->unsent.size ? POLLOUT : 0));
	bool server_hung_up = socket->broken || c->server_hung_up;
	struct pollfd sides[] = {
		{ guest || !stream->hung_up ? stream->fd : -1, guest },
		{ c->server.waits_for || !server_hung_up ? socket->fd : -1, c->server.waits_for },
	};
	int wait_ms = relay_link_wait_ms(&c->link);

	/* poll, unlike epoll, has no way to wait for the acknowledgement of an end. */
	if (socket->shut && !c->link.sent_delivered && !socket->broken)
		wait_ms = c->end_poll_ms = bh_min(2 * c->end_poll_ms + 1, END_POLL_MAX_MS);
	poll(sides, bh_countof(sides), wait_ms);
	stream->hung_up |= (sides[0].revents & POLLHUP) != 0;
	c->server_hung_up |= (sides[1].revents & POLLHUP) != 0;
	relay_socket_note(socket, sides[1].revents);
}

/* Copies in both directions until the connection ends. Returns -errno for a refusal. */
static int carry(struct connection *c, struct bh_err *err)
{
	c->out = (struct flow){ &c->guest, &c->server };
	c->in = (struct flow){ &c->server, &c->guest };
	while (decide_again(&c->permit) && headers_renew(&c->headers, &c->permit, &c->http)) {
		int out, in;

		c->guest.waits_for = c->server.waits_for = 0;
		out = advance(c, &c->out, err);
		if (out < 0)
			return out;
		in = advance(c, &c->in, err);
		if (in < 0)
			return in;
		c->link.output_done = c->out.state == DONE;
		c->link.input_done = c->in.state == DONE;
		if (!relay_link_review(&c->link))
			return 0;
		if (out + in == 0)
			await_progress(c);
	}
	return 0;
}

/* Tells the client, in its own protocol. */
static void refuse(struct connection *c, const struct bh_err *why)
{
	static const uint8_t access_denied_alert[] = { 21, 3, 3, 0, 2, 2, 49 };
	bool is_tls = c->phase == HELLO || why->code == EPROTO;
	bh_auto(bh_buf_free) struct bh_buf answer = { 0 };

	if (!c->reported)
		decide_report(&c->permit, is_tls ? GATE__EVENT__KIND__TLS : GATE__EVENT__KIND__HTTP,
			      why);
	bh_buf_append(&answer, bh_buf_text(&c->in.unsent), c->in.unsent.size);
	if (c->phase == FILTERED)
		http_filter_answer(&c->http, is_tls ? 502 : 403, why->text, &answer);
	else if (!c->guest.tls)
		bh_buf_append(&answer, access_denied_alert, sizeof(access_denied_alert));
	bh_closep(&c->link.socket.fd);
	if (channel_write_all(&c->guest, answer.data, answer.size) < 0 ||
	    channel_finish(&c->guest) < 0)
		return;
	/* A client that is still sending would be reset, and might never read the answer. */
	channel_read_all(&c->guest, c->chunk, sizeof(c->chunk));
}

void connection_serve(int stream_fd, const struct net_endpoint *to)
{
	struct connection *c = bh_new(struct connection);
	struct bh_err err;
	uint8_t status;

	c->link = (struct relay_link){ .stream.fd = stream_fd, .socket.fd = -1 };
	c->guest.stream = &c->link.stream;
	c->server.socket = &c->link.socket;
	c->http = (struct http_filter){ .check_host = check_host, .sniff = true };
	status = decide_connection(to, &c->permit) ? -route_open(&c->route, &c->permit, &c->server)
						   : EPERM;
	if (bh_send(stream_fd, &status, 1, NULL, 0) == 1 && status == 0 && carry(c, &err) < 0)
		refuse(c, &err);
	bh_closep(&c->link.socket.fd);
	SSL_free(c->guest.tls);
	SSL_free(c->server.tls);
	bh_buf_free(&c->link.stream.unsent);
	http_filter_free(&c->http);
	bh_buf_free(&c->start);
	bh_buf_free(&c->out.unsent);
	bh_buf_free(&c->in.unsent);
	headers_free(&c->headers);
	free(c);
}
