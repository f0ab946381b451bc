/* A tenant's own servers. Each request gets a connection of its own to the guest's port. */
#include <ctype.h>
#include <inttypes.h>
#include <sys/socket.h>

#include "answer.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "guest.h"
#include "link.h"
#include "text.h"

#define IDLE_TIMEOUT_MS 610000 /* as in E2B */
#define HANDSHAKE_TIMEOUT_MS 60000
#define HEAD_SIZE_MAX (32 * BH_KIB)
#define INTERIM_MAX 8
#define PORT_MARK "${PORT}"

/* Those of one hop (RFC 9110, 7.6.1), and those that we write ourselves. */
#define OWN_HEADERS \
	"Connection, Keep-Alive, Proxy-Connection, TE, Trailer, Transfer-Encoding, Upgrade, Content-Length"
#define OWN_REQUEST_HEADERS \
	"Host, Expect, E2b-Sandbox-Id, E2b-Sandbox-Port, E2B-Traffic-Access-Token"

struct proxy {
	bool may_upgrade;
	bool is_cut_off;     /* the server has stopped taking the request, and may have answered */
	struct bh_buf input; /* from the server */
	bool chunked;
	uint64_t left; /* of the body or of its chunk, or SIZE_UNKNOWN until the connection ends */
	size_t chunk_count;
};

static void send_bytes(struct exchange *exchange, const void *data, size_t size)
{
	struct proxy *proxy = exchange->state;

	proxy->is_cut_off =
		proxy->is_cut_off || envd_send_bytes(exchange->guest_fd, data, size,
						     bh_deadline_ms(IDLE_TIMEOUT_MS)) < 0;
}

static void add_host(struct bh_buf *head, const struct exchange *exchange, const char *mask)
{
	const char *host = exchange_header(exchange, "Host") ?: "localhost";

	bh_buf_printf(head, "Host: ");
	for (const char *mark; mask && (mark = strstr(mask, PORT_MARK));
	     mask = mark + strlen(PORT_MARK))
		bh_buf_printf(head, "%.*s%u", (int)(mark - mask), mask, exchange->access.port);
	bh_buf_printf(head, "%s\r\n", mask ?: host);
	if (mask)
		bh_buf_printf(head, "X-Forwarded-Host: %s\r\n", host);
}

static void send_head(struct exchange *exchange, const char *mask)
{
	const char *connection = exchange_header(exchange, "Connection") ?: "";
	const char *upgrade = exchange_header(exchange, "Upgrade");
	bh_auto(bh_buf_free) struct bh_buf head = { 0 };
	struct proxy *proxy = exchange->state;

	bh_buf_printf(&head, "%s %s HTTP/1.1\r\n", exchange->method, exchange->target);
	add_host(&head, exchange, mask);
	for (const struct header *header = exchange->headers;
	     header < exchange->headers + exchange->header_count; header++)
		if (!text_list_has(OWN_HEADERS ", " OWN_REQUEST_HEADERS, header->name) &&
		    !text_list_has(connection, header->name))
			bh_buf_printf(&head, "%s: %s\r\n", header->name, header->value);
	if (exchange->body_size == SIZE_UNKNOWN)
		bh_buf_printf(&head, "Transfer-Encoding: chunked\r\n");
	else if (exchange_header(exchange, "Content-Length"))
		bh_buf_printf(&head, "Content-Length: %" PRIu64 "\r\n", exchange->body_size);
	proxy->may_upgrade = upgrade && text_list_has(connection, "upgrade");
	if (proxy->may_upgrade)
		bh_buf_printf(&head, "Connection: Upgrade\r\nUpgrade: %s\r\n\r\n", upgrade);
	else
		bh_buf_printf(&head, "Connection: close\r\n\r\n");
	send_bytes(exchange, head.data, head.size);
}

static int start_tls(struct exchange *exchange, struct bh_err *err)
{
	int fd = link_open_unverified(bh_take_fd(&exchange->guest_fd),
				      bh_deadline_ms(HANDSHAKE_TIMEOUT_MS), err);

	if (fd < 0)
		return bh_refuse(err, EPROTO, "port %u is in httpsPorts, but %.200s",
				 exchange->access.port, err->text);
	exchange->guest_fd = fd;
	return 0;
}

static int port_begin(struct exchange *exchange, struct bh_err *err)
{
	Envd__Request request = ENVD__REQUEST__INIT;
	bh_auto(bh_message_freep) Serve__Opened *opened = NULL;

	if (exchange->access.port < 1 || exchange->access.port > UINT16_MAX)
		return bh_refuse(err, EINVAL, "a port is a number from 1 to %d", UINT16_MAX);
	exchange->access.action = (char *)exchange->method;
	request.kind = ENVD__REQUEST__KIND__DIAL;
	request.path = exchange->path;
	request.has_port = true;
	request.port = exchange->access.port;
	if (guest_check(exchange, &opened, err) < 0)
		return bh_err_result(err);
	if (guest_ask(exchange, &request, NULL, err) < 0)
		return err->code == ECONNREFUSED /* the SDKs look for these words */
			       ? bh_refuse(err, ECONNREFUSED,
					   "The sandbox is running but port is not open")
			       : bh_err_result(err);
	if (opened->speaks_tls && start_tls(exchange, err) < 0)
		return bh_err_result(err);
	send_head(exchange, opened->mask_request_host);
	return 0;
}

static int port_feed(struct exchange *exchange, const void *data, size_t size, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf chunk = { 0 };

	if (exchange->body_size != SIZE_UNKNOWN) {
		send_bytes(exchange, data, size);
		return 0;
	}
	bh_buf_printf(&chunk, "%zx\r\n", size);
	bh_buf_append(&chunk, data, size);
	bh_buf_printf(&chunk, "\r\n");
	send_bytes(exchange, chunk.data, chunk.size);
	return 0;
}

/* Reads more from the server. Its end is -EPIPE. */
static int fill(struct exchange *exchange, struct bh_err *err)
{
	struct bh_buf *input = &((struct proxy *)exchange->state)->input;
	ssize_t size;

	if (guest_await(exchange, bh_deadline_ms(IDLE_TIMEOUT_MS), err) < 0)
		return bh_err_result(err);
	size = bh_receive(exchange->guest_fd, bh_buf_reserve(input, ENVD_DATA_MAX), ENVD_DATA_MAX,
			  NULL, MSG_DONTWAIT);
	bh_buf_commit(input, bh_max(size, 0));
	return size > 0 ? 0 : guest_explain(-EPIPE, err);
}

/* Gives a line without its end, and takes its size from *room. */
static int read_line(struct exchange *exchange, size_t *room, char **out, struct bh_err *err)
{
	struct bh_buf *input = &((struct proxy *)exchange->state)->input;
	const char *text, *end;
	size_t length;

	while (text = bh_buf_text(input), !(end = memchr(text, '\n', bh_min(input->size, *room))))
		if (input->size >= *room ? guest_refuse_garbage(err) < 0 : fill(exchange, err) < 0)
			return bh_err_result(err);
	length = end - text - (end > text && end[-1] == '\r');
	if (strcspn(text, "\r\n") != length)
		return guest_refuse_garbage(err);
	free(*out);
	*out = bh_format("%.*s", (int)length, text);
	*room -= end + 1 - text;
	bh_buf_consume(input, end + 1 - text);
	return 0;
}

static int take_header(struct exchange *exchange, char *line, struct bh_err *err)
{
	struct proxy *proxy = exchange->state;
	char *value = line, *name = strsep(&value, ":");

	if (!value || !text_is_token(name))
		return guest_refuse_garbage(err);
	value += strspn(value, " \t");
	for (size_t length = strlen(value);
	     length > 0 && isblank((unsigned char)value[length - 1]);)
		value[--length] = '\0';
	if (strcasecmp(name, "Transfer-Encoding") == 0) {
		proxy->chunked = true;
		return strcasecmp(value, "chunked") == 0 ? 0 : guest_refuse_garbage(err);
	}
	if (strcasecmp(name, "Content-Length") == 0 &&
	    !text_to_number(value, INT64_MAX, &proxy->left))
		return guest_refuse_garbage(err);
	if (!text_list_has(OWN_HEADERS, name) ||
	    (exchange->answer.status == 101 && strcasecmp(name, "Upgrade") == 0))
		answer_add_header(&exchange->answer, name, value);
	return 0;
}

static int read_head(struct exchange *exchange, struct bh_err *err)
{
	struct proxy *proxy = exchange->state;
	bh_auto(bh_freep) char *line = NULL;
	size_t room = HEAD_SIZE_MAX;
	const char *code;

	answer_clear(&exchange->answer);
	proxy->left = SIZE_UNKNOWN;
	proxy->chunked = false;
	if (read_line(exchange, &room, &line, err) < 0)
		return bh_err_result(err);
	code = bh_skip_prefix(line, "HTTP/1.1 ") ?: bh_skip_prefix(line, "HTTP/1.0 ");
	if (!code || *code == '0' || strspn(code, "0123456789") != 3)
		return guest_refuse_garbage(err);
	exchange->answer.status = strtoul(code, NULL, 10);
	while (read_line(exchange, &room, &line, err) == 0) {
		if (!*line)
			return 0;
		if (take_header(exchange, line, err) < 0)
			break;
	}
	return bh_err_result(err);
}

static int port_finish(struct exchange *exchange, struct bh_err *err)
{
	struct answer *answer = &exchange->answer;
	struct proxy *proxy = exchange->state;

	if (exchange->body_size == SIZE_UNKNOWN)
		port_feed(exchange, "", 0, err);
	for (int i = 0; i < INTERIM_MAX && answer->status < 200 && answer->status != 101; i++)
		if (read_head(exchange, err) < 0)
			return bh_err_result(err);
	if (answer->status == 101 && proxy->may_upgrade) {
		answer->upgrades = true;
		bh_buf_append(&answer->body, bh_buf_text(&proxy->input), proxy->input.size);
		return 0;
	}
	if (answer->status < 200)
		return guest_refuse_garbage(err);
	if (answer->status != 204 && answer->status != 304)
		answer_stream(answer, answer->status, NULL,
			      proxy->chunked ? SIZE_UNKNOWN : proxy->left);
	proxy->left = proxy->chunked ? 0 : proxy->left;
	return 0;
}

/* Trailers are dropped with the connection. */
static int read_chunk_size(struct exchange *exchange, struct bh_err *err)
{
	struct proxy *proxy = exchange->state;
	bh_auto(bh_freep) char *line = NULL;
	size_t room = HEAD_SIZE_MAX, digits;

	if (proxy->chunk_count++ > 0 && read_line(exchange, &room, &line, err) < 0)
		return bh_err_result(err);
	if (line && *line)
		return guest_refuse_garbage(err);
	if (read_line(exchange, &room, &line, err) < 0)
		return bh_err_result(err);
	digits = strspn(line, "0123456789abcdefABCDEF");
	if (digits < 1 || digits > 15)
		return guest_refuse_garbage(err);
	line[digits] = '\0';
	proxy->left = strtoull(line, NULL, 16);
	return 0;
}

static int port_produce(struct exchange *exchange, struct bh_err *err)
{
	struct proxy *proxy = exchange->state;
	size_t size;

	if (proxy->chunked && proxy->left == 0 && read_chunk_size(exchange, err) < 0)
		return bh_err_result(err);
	if (proxy->left > 0 && proxy->input.size == 0 && fill(exchange, err) < 0 &&
	    (proxy->left != SIZE_UNKNOWN || err->code != EPIPE))
		return bh_err_result(err);
	size = bh_min(proxy->input.size, proxy->left);
	exchange->answer.streams = size > 0;
	bh_buf_append(&exchange->answer.body, bh_buf_text(&proxy->input), size);
	bh_buf_consume(&proxy->input, size);
	proxy->left -= proxy->left == SIZE_UNKNOWN ? 0 : size;
	return 0;
}

static void port_release(struct exchange *exchange)
{
	bh_buf_free(&((struct proxy *)exchange->state)->input);
}

const struct handler port_handler = {
	.state_size = sizeof(struct proxy),
	.begin = port_begin,
	.feed = port_feed,
	.finish = port_finish,
	.produce = port_produce,
	.release = port_release,
};
