#include "exchange.h"

#include <stdatomic.h>

#include "answer.h"
#include "base/alloc.h"
#include "builds/api.h"
#include "cors.h"
#include "protocol/serve_launch.h"
#include "text.h"

#define KEPT_TOTAL_MAX (256 * BH_MIB)
#define ID_LENGTH_MAX 63

const char *front_domain;
bool front_has_tls;

static atomic_size_t kept_total;

const char *exchange_header(const struct exchange *exchange, const char *name)
{
	for (size_t i = 0; i < exchange->header_count; i++)
		if (strcasecmp(exchange->headers[i].name, name) == 0)
			return exchange->headers[i].value;
	return NULL;
}

/* Prometheus can send only a bearer token. */
const char *exchange_key(const struct exchange *exchange)
{
	return exchange_header(exchange, "X-API-Key")
		       ?: bh_skip_prefix(exchange_header(exchange, "Authorization") ?: "", "Bearer ")
		       ?: "";
}

bool exchange_has_type(const struct exchange *exchange, const char *type)
{
	const char *given = exchange_header(exchange, "Content-Type") ?: "";

	return strcspn(given, "; ") == strlen(type) && strncasecmp(given, type, strlen(type)) == 0;
}

static int refuse_size(const struct exchange *exchange, struct bh_err *err)
{
	return bh_refuse(err, EFBIG, "this request may have at most %zu KiB",
			 exchange->handler->body_max / (size_t)BH_KIB);
}

int exchange_keep(struct exchange *exchange, struct bh_buf *buffer, const void *data, size_t size,
		  struct bh_err *err)
{
	size_t needed = buffer->size + size;
	size_t more = needed > exchange->charged ? needed - exchange->charged : 0;

	if (needed > exchange->handler->body_max)
		return refuse_size(exchange, err);
	exchange->charged += more;
	if (atomic_fetch_add(&kept_total, more) + more > KEPT_TOTAL_MAX && needed > 64 * BH_KIB)
		return bh_refuse(err, EAGAIN, "the server has too many large requests: try again");
	bh_buf_append(buffer, data, size);
	return 0;
}

static void drop_body(struct exchange *exchange)
{
	bh_buf_free(&exchange->body);
	kept_total -= exchange->charged;
	exchange->charged = 0;
}

int exchange_decode(const void *text, size_t size, const ProtobufCMessageDescriptor *type,
		    void *out, struct bh_err *err)
{
	if (json_decode(size ? text : "{}", size ?: strlen("{}"), type, 0, out, err) < 0)
		return bh_refuse(err, EINVAL, "the request's JSON: %.500s", err->text);
	return 0;
}

static size_t count_headers(const struct exchange *exchange, const char *name)
{
	size_t count = 0;

	for (size_t i = 0; i < exchange->header_count; i++)
		count += strcasecmp(exchange->headers[i].name, name) == 0;
	return count;
}

/* A proxy before us might read such a request otherwise than our library does (RFC 9112, 6.3). */
static int check_head(struct exchange *exchange, struct bh_err *err)
{
	const char *coding = exchange_header(exchange, "Transfer-Encoding");
	const char *length = exchange_header(exchange, "Content-Length");

	exchange->body_size = SIZE_UNKNOWN;
	for (size_t i = 0; i < exchange->header_count; i++)
		if (!text_is_token(exchange->headers[i].name) ||
		    strpbrk(exchange->headers[i].value, "\r\n"))
			return bh_refuse(err, EBADMSG, "a header is malformed");
	if (count_headers(exchange, "Transfer-Encoding") +
			    count_headers(exchange, "Content-Length") >
		    1 ||
	    (coding && strcasecmp(coding, "chunked") != 0) ||
	    (!coding && !text_to_number(length ?: "0", INT64_MAX, &exchange->body_size)))
		return bh_refuse(err, EBADMSG,
				 "give one Content-Length, or chunked encoding alone");
	if (count_headers(exchange, "Host") > 1 || !text_is_token(exchange->method) ||
	    exchange->target[0] != '/' || strpbrk(exchange->target, " \t\r\n"))
		return bh_refuse(err, EBADMSG, "the request's line or its Host is malformed");
	return 0;
}

/* Reads PORT-ID.DOMAIN. Any domain will do, since a proxy before us may have its own. */
static bool aim_by_host(const char *host, Serve__Access *access)
{
	size_t digits = strspn(host, "0123456789");
	const char *id = host + digits + (host[digits] == '-');
	size_t length = strcspn(id, ".:-");

	if (digits < 1 || digits > strlen("65535") || host[digits] != '-' ||
	    length < SERVE_ID_LENGTH || length > ID_LENGTH_MAX || id[length] != '.')
		return false;
	access->port = strtoul(host, NULL, 10);
	access->id = text_to_lower(id, length);
	return true;
}

static bool aim_by_headers(const struct exchange *exchange, Serve__Access *access)
{
	const char *id = exchange_header(exchange, "E2b-Sandbox-Id");
	const char *port = exchange_header(exchange, "E2b-Sandbox-Port");
	uint64_t number = SERVE_PORT_ENVD;

	access->port = !port || text_to_number(port, UINT16_MAX, &number) ? number : 0;
	access->id = id ? bh_format("%.*s", ID_LENGTH_MAX, id) : NULL;
	return id;
}

/* For a request that names no sandbox. */
static const struct handler *choose_server_handler(const struct exchange *exchange)
{
	if (bh_streq(exchange->path, "/mcp"))
		return &mcp_handler;
	return build_handler_for(exchange) ?: &control_handler;
}

static const struct handler *choose_handler(struct exchange *exchange)
{
	bool is_files = bh_streq(exchange->path, "/files");
	Serve__Access *access = &exchange->access;

	if (!aim_by_host(exchange_header(exchange, "Host") ?: "", access) &&
	    !aim_by_headers(exchange, access) && !is_files)
		return choose_server_handler(exchange);
	access->envd_token = (char *)exchange_header(exchange, "X-Access-Token");
	access->traffic_token = (char *)exchange_header(exchange, "E2B-Traffic-Access-Token");
	access->peer = (char *)exchange->peer;
	if (access->port != SERVE_PORT_ENVD)
		return &port_handler;
	if (is_files)
		return bh_streq(exchange->method, "POST") ? &upload_handler : &download_handler;
	return bh_streq(exchange->path, "/health") ? &health_handler : &rpc_handler;
}

/* A preflight has no token. A tenant's own server answers those for its port. */
static bool is_our_preflight(const struct exchange *exchange, const struct handler *handler)
{
	return cors_is_preflight(exchange) &&
	       (handler->cross_origin || exchange->access.port == SERVE_PORT_INTERPRETER);
}

static void share_answer(struct exchange *exchange, bool has_failed)
{
	const struct handler *handler = exchange->handler;

	if (handler && (handler->cross_origin || exchange->access.port == SERVE_PORT_INTERPRETER ||
			(has_failed && handler == &port_handler)))
		cors_allow(&exchange->answer);
}

static void fail(struct exchange *exchange, const struct bh_err *err)
{
	answer_clear(&exchange->answer);
	bh_closep(&exchange->guest_fd);
	drop_body(exchange);
	(exchange->handler && exchange->handler->fail ? exchange->handler->fail
						      : answer_error)(exchange, err);
	share_answer(exchange, true);
}

void exchange_begin(struct exchange *exchange)
{
	const char *mark = strchrnul(exchange->target, '?');
	const struct handler *handler;
	struct bh_err err;

	serve__access__init(&exchange->access);
	exchange->guest_fd = -1;
	exchange->path = bh_format("%.*s", (int)(mark - exchange->target), exchange->target);
	exchange->query = mark + (*mark == '?');
	if (check_head(exchange, &err) < 0) {
		exchange->body_size = SIZE_MALFORMED;
		return fail(exchange, &err);
	}
	handler = choose_handler(exchange);
	exchange->handler = handler =
		is_our_preflight(exchange, handler) ? &preflight_handler : handler;
	exchange->state = bh_alloc(1, handler->state_size + 1);
	if (handler->begin(exchange, &err) < 0 ||
	    (!handler->feed && exchange->body_size != SIZE_UNKNOWN &&
	     exchange->body_size > handler->body_max && refuse_size(exchange, &err) < 0))
		return fail(exchange, &err);
	exchange->admitted = true;
}

void exchange_feed(struct exchange *exchange, const void *data, size_t size)
{
	const struct handler *handler = exchange->handler;
	struct bh_err err;

	if (!exchange->answer.status &&
	    (handler->feed ? handler->feed(exchange, data, size, &err)
			   : exchange_keep(exchange, &exchange->body, data, size, &err)) < 0)
		fail(exchange, &err);
}

void exchange_finish(struct exchange *exchange)
{
	struct bh_err err;

	if (exchange->answer.status)
		return;
	if (exchange->handler->finish(exchange, &err) < 0)
		return fail(exchange, &err);
	share_answer(exchange, false);
	drop_body(exchange);
}

ssize_t exchange_read(struct exchange *exchange, void *out, size_t size)
{
	struct answer *answer = &exchange->answer;
	struct bh_err err;

	while (exchange->sent == answer->body.size) {
		if (!answer->streams)
			return 0;
		bh_buf_free(&answer->body);
		exchange->sent = 0;
		if (exchange->handler->produce(exchange, &err) < 0)
			return bh_err_result(&err);
	}
	size = bh_min(size, answer->body.size - exchange->sent);
	memcpy(out, answer->body.data + exchange->sent, size);
	exchange->sent += size;
	return (ssize_t)size;
}

void exchange_free(struct exchange *exchange)
{
	if (!exchange->path)
		return;
	if (exchange->handler && exchange->handler->release)
		exchange->handler->release(exchange);
	answer_clear(&exchange->answer);
	bh_closep(&exchange->guest_fd);
	drop_body(exchange);
	free(exchange->access.id);
	free(exchange->state);
	free(bh_take(&exchange->path));
}
