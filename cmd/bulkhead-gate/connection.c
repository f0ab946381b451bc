#include <netinet/tcp.h>
#include <poll.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "gate.h"
#include "net/tls.h"

#define CHUNK_SIZE (64 * BH_KIB)

/* One direction. Nothing more is read while something is unsent. */
struct flow {
	struct channel *from, *to;
	struct bh_buf unsent;
	bool ended;
};

struct connection {
	struct permit permit;
	struct channel *guest, server;
	struct flow out, in;

	enum {
		FIRST_BYTE,
		HELLO,
		FILTERED,
		OPAQUE
	} phase;
	struct bh_buf hello;
	struct http_filter http;
	bool reported; /* the refusal that is ending it */

	/* If we end TLS ourselves: for which host, and what its requests get. */
	char secret_host[BH_HOSTNAME_SIZE];
	struct http_field *secrets;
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

	if (!c->secrets)
		return check_name(c, GATE__EVENT__KIND__HTTP, name, err);
	if (bh_streq(name, c->secret_host))
		return 0;
	return bh_refuse(err, EPERM, "a request for %s may not use a connection to %s",
			 name ?: "an address", c->secret_host);
}

/* Only ever over TLS: in the clear, nothing would prove who the server is. */
static bool find_secrets(struct connection *c)
{
	const Policy__Injection *secret;
	size_t count = 0;

	while ((secret = policy_injection(gate_policy, c->secret_host, c->permit.to.port, count))) {
		c->secrets = bh_realloc(c->secrets, count + 1, sizeof(*c->secrets));
		c->secrets[count++] = (struct http_field){ secret->header, secret->value };
	}
	c->http.secret_count = count;
	c->http.secrets = c->secrets;
	return c->secrets;
}

/* The guest's side first, so that it can be told if the server is not to be trusted. */
static int end_tls(struct connection *c, struct bh_err *err)
{
	c->http.sniff = false;
	if (authority_accept(c->guest, c->secret_host, &c->hello, err) < 0)
		return bh_err_result(err);
	c->phase = FILTERED;
	return authority_connect(&c->server, c->secret_host, err);
}

static int read_hello(struct connection *c, size_t size, struct bh_err *err)
{
	const char *name = c->secret_host;
	int result;

	bh_buf_append(&c->hello, c->chunk, size);
	result = tls_hello_name(c->hello.data, c->hello.size, c->secret_host);
	if (result == -EAGAIN)
		return 0;
	if (result < 0 && !c->permit.by_address)
		return bh_refuse(err, EBADMSG, "the TLS hello is malformed");
	if (result == 0 && check_name(c, GATE__EVENT__KIND__TLS, name[0] ? name : NULL, err) < 0)
		return bh_err_result(err);
	if (result == 0 && find_secrets(c))
		return end_tls(c, err);
	c->phase = OPAQUE;
	bh_buf_append(&c->out.unsent, c->hello.data, c->hello.size);
	bh_buf_free(&c->hello);
	return 0;
}

/* Queues what the server may have of a chunk from the guest. */
static int inspect(struct connection *c, size_t size, struct bh_err *err)
{
	if (c->phase == FIRST_BYTE)
		c->phase = tls_starts_record(c->chunk[0]) ? HELLO : FILTERED;
	if (c->phase == HELLO)
		return read_hello(c, size, err);
	if (c->phase == FILTERED)
		return http_filter_feed(&c->http, c->chunk, size, &c->out.unsent, err);
	bh_buf_append(&c->out.unsent, c->chunk, size);
	return 0;
}

static void end_flow(struct flow *flow, bool clean)
{
	flow->ended = true;
	bh_buf_free(&flow->unsent);
	channel_finish(flow->to, clean);
}

/* Returns 1 after progress, 0 if it must wait, or -errno for a refusal. */
static int advance(struct connection *c, struct flow *flow, struct bh_err *err)
{
	bool writing = flow->unsent.size > 0;
	ssize_t size;

	if (flow->ended)
		return 0;
	size = writing ? channel_write(flow->to, flow->unsent.data, flow->unsent.size)
		       : channel_read(flow->from, c->chunk, sizeof(c->chunk));
	if (size == -EAGAIN)
		return 0;
	if (size <= 0) {
		end_flow(flow, size == 0);
	} else if (writing) {
		bh_buf_consume(&flow->unsent, size);
	} else if (flow == &c->in) {
		http_filter_observe(&c->http, c->chunk, size);
		bh_buf_append(&flow->unsent, c->chunk, size);
	} else if (inspect(c, size, err) < 0) {
		return bh_err_result(err);
	}
	return 1;
}

/* A side that has hung up can be sent nothing more, though what it sent is still to be read. */
static void await_progress(struct connection *c)
{
	struct flow *flows[] = { &c->out, &c->in };
	struct pollfd sides[2];

	for (int i = 0; i < 2; i++) {
		const struct channel *to = flows[i]->to;

		sides[i] = (struct pollfd){ to->waits_for || !flows[i]->ended ? to->fd : -1,
					    to->waits_for };
	}
	poll(sides, 2, -1);
	for (int i = 0; i < 2; i++)
		if (sides[i].revents & (POLLHUP | POLLERR) && !flows[i]->ended)
			end_flow(flows[i], false);
}

static int carry(struct connection *c, struct bh_err *err)
{
	c->out = (struct flow){ c->guest, &c->server };
	c->in = (struct flow){ &c->server, c->guest };
	while (!c->out.ended || !c->in.ended) {
		int progress;

		c->guest->waits_for = c->server.waits_for = 0;
		progress = advance(c, &c->out, err);
		if (progress < 0)
			return progress;
		if (advance(c, &c->in, err) + progress == 0)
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
	if (c->phase == FILTERED)
		bh_buf_printf(&answer,
			      "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
			      "Connection: close\r\n\r\nbulkhead: %s\n",
			      is_tls ? "502 Bad Gateway" : "403 Forbidden",
			      strlen("bulkhead: \n") + strlen(why->text), why->text);
	else if (!c->guest->tls)
		bh_buf_append(&answer, access_denied_alert, sizeof(access_denied_alert));
	channel_close(&c->server);
	if (channel_write_all(c->guest, answer.data, answer.size) < 0)
		return;
	channel_finish(c->guest, true);
	/* Closing on unread bytes would reset the connection, and might lose the answer. */
	channel_read_all(c->guest, c->chunk, sizeof(c->chunk));
}

static int dial(struct connection *c, const struct net_endpoint *to)
{
	int result;

	if (!decide_connection(to, &c->permit))
		return -EPERM;
	c->server.fd = net_dial(to, SOCK_STREAM);
	if (c->server.fd < 0)
		return c->server.fd;
	net_set_option(c->server.fd, IPPROTO_TCP, TCP_NODELAY, 1);
	result = bh_wait_fd(c->server.fd, POLLOUT, RELAY_TIMEOUT_MS);
	return result < 0 ? result : net_connect_result(c->server.fd);
}

void connection_serve(struct channel *guest, const struct net_endpoint *to)
{
	struct connection *c = bh_new(struct connection);
	struct bh_err err;
	uint8_t status;

	c->guest = guest;
	c->server.fd = -1;
	c->http = (struct http_filter){ .check_host = check_host, .sniff = true };
	status = -dial(c, to);
	if (channel_write_all(guest, &status, 1) == 0 && status == 0 && carry(c, &err) < 0)
		refuse(c, &err);
	channel_close(&c->server);
	http_filter_free(&c->http);
	bh_buf_free(&c->hello);
	bh_buf_free(&c->out.unsent);
	bh_buf_free(&c->in.unsent);
	free(c->secrets);
	free(c);
}
