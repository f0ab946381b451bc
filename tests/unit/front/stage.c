#include "stage.h"

#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/thread.h"
#include "broker.h"
#include "mcp/message.h"

#define HEADERS_MAX 32

struct stage stage;

const Serve__FrontConfig stage_config = {
	.domain = "example", .url = "http://127.0.0.1:3000", .idle_s = 60, .stdio_key = "key"
};

static pthread_t guest;
static bool has_guest;

static void take_chunks(int fd)
{
	for (bool last = false; !last;) {
		bh_auto(bh_message_freep) Envd__Chunk *chunk = NULL;

		if (envd_receive(fd, &envd__chunk__descriptor, ENVD_REQUEST_MAX, &chunk,
				 BH_FOREVER) < 0)
			return;
		if (chunk->data.len > 0)
			bh_buf_append(&stage.received, chunk->data.data, chunk->data.len);
		last = chunk->last;
	}
}

static void *run_guest(void *argument)
{
	bh_auto(bh_closep) int fd = (int)(intptr_t)argument;
	struct bh_reader script = { stage.script.data, stage.script.size };
	size_t first = bh_read_le32(&script) + sizeof(uint32_t);
	const char *bytes = bh_buf_text(&stage.script);
	char data[4096];
	ssize_t size;

	bh_message_free(bh_take(&stage.request));
	envd_send_bytes(fd, &(uint8_t){ ENVD_VERSION }, 1, BH_FOREVER);
	if (envd_receive(fd, &envd__request__descriptor, ENVD_REQUEST_MAX, &stage.request,
			 BH_FOREVER) < 0)
		return NULL;
	envd_send_bytes(fd, bytes, bh_min(first, stage.script.size), BH_FOREVER);
	if (first < stage.script.size && (stage.request->kind == ENVD__REQUEST__KIND__WRITE ||
					  stage.request->kind == ENVD__REQUEST__KIND__INPUT))
		take_chunks(fd);
	if (first < stage.script.size)
		envd_send_bytes(fd, bytes + first, stage.script.size - first, BH_FOREVER);
	shutdown(fd, SHUT_WR);
	while ((size = read(fd, data, sizeof(data))) > 0)
		bh_buf_append(&stage.received, data, size);
	return NULL;
}

static void await_guest(void)
{
	if (has_guest)
		pthread_join(guest, NULL);
	has_guest = false;
}

static int open_guest(int lease_fd, struct bh_err *err)
{
	int pair[2];

	await_guest();
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0 ||
	    bh_thread_start(&guest, run_guest, (void *)(intptr_t)pair[0], err) < 0)
		abort();
	has_guest = true;
	bh_send(lease_fd, "", 1, &(struct bh_fds){ 1, { pair[1] } }, 0);
	return close(pair[1]);
}

static int describe_sandbox(void *reply)
{
	Serve__Sandbox sandbox = SERVE__SANDBOX__INIT;
	Serve__Tenancy tenancy = SERVE__TENANCY__INIT;
	Serve__Network network = SERVE__NETWORK__INIT;

	tenancy.owner = tenancy.template_id = tenancy.envd_token = tenancy.traffic_token = "t";
	tenancy.network = &network;
	sandbox.id = STAGE_ID;
	sandbox.tenancy = &tenancy;
	*(void **)reply = bh_message_copy(&sandbox);
	return 0;
}

int broker_call(const char *method, const void *message, const struct bh_fds *fds, void *reply,
		struct bh_err *err)
{
	Serve__Opened opened = SERVE__OPENED__INIT;

	opened.id = STAGE_ID;
	if (bh_streq(method, "Check") || bh_streq(method, "Open")) {
		bh_message_free(bh_message_copy(message)); /* it must be fit to send */
		*(void **)reply = bh_message_copy(&opened);
		return fds ? open_guest(fds->fd[0], err) : 0;
	}
	bh_message_free(stage.call);
	stage.call = bh_message_copy(message);
	if (bh_streq(method, "Connect"))
		return describe_sandbox(reply);
	return bh_streq(method, "CheckKey") || bh_streq(method, "RecordTool")
		       ? 0
		       : bh_refuse(err, EDQUOT, "%s was called", method);
}

void stage_reset(void)
{
	await_guest();
	bh_buf_free(&stage.script);
	bh_buf_free(&stage.received);
	bh_buf_free(&stage.headers);
	bh_buf_free(&stage.body);
	bh_message_free(stage.call);
	bh_message_free(stage.request);
	stage = (struct stage){ 0 };
}

void stage_add_reply(const Envd__Reply *reply)
{
	bh_buf_add_le32(&stage.script, envd__reply__get_packed_size(reply));
	bh_message_pack(reply, &stage.script);
}

static void read_head(char *text, struct exchange *exchange, struct header *headers)
{
	char *line = strsep(&text, "\n");

	exchange->method = strsep(&line, " ");
	exchange->target = line ?: "";
	exchange->headers = headers;
	while (exchange->header_count < HEADERS_MAX && (line = strsep(&text, "\n"))) {
		const char *name = strsep(&line, ":");

		headers[exchange->header_count++] =
			(struct header){ name, line ? line + strspn(line, " ") : "" };
	}
}

static void take_answer(struct exchange *exchange)
{
	struct bh_reader headers = { exchange->answer.headers.data, exchange->answer.headers.size };
	char data[1000];
	ssize_t size;

	stage.status = exchange->answer.status;
	while (headers.left > 0) {
		bh_buf_printf(&stage.headers, "%s: ", bh_read_string(&headers));
		bh_buf_printf(&stage.headers, "%s\n", bh_read_string(&headers));
	}
	while ((size = exchange_read(exchange, data, sizeof(data))) > 0)
		bh_buf_append(&stage.body, data, size);
	stage.cut_off = size < 0;
}

void stage_play(const void *request, size_t size, size_t piece_size)
{
	const char *text = request, *gap = memmem(text, size, "\n\n", 2);
	bh_auto(bh_freep) char *head = bh_alloc(size + 1, 1);
	struct exchange exchange = { .peer = "192.0.2.1", .client_fd = -1 };
	struct header headers[HEADERS_MAX];

	mcp_config = &stage_config;
	read_head(memcpy(head, text, gap ? (size_t)(gap - text) : size), &exchange, headers);
	exchange_begin(&exchange);
	for (size_t at = gap ? (size_t)(gap - text) + 2 : size; at < size; at += piece_size)
		exchange_feed(&exchange, text + at, bh_min(piece_size, size - at));
	exchange_finish(&exchange);
	take_answer(&exchange);
	exchange_free(&exchange);
	await_guest();
}
