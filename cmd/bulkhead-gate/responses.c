/*
 * Responses pass unchanged. They are followed to see which one agrees to a WebSocket, and which one
 * is a proxy's own. After anything unusual they are lost, and then no switch is believed.
 */
#include "http_parts.h"

#define PIPELINED_MAX 64

static uint64_t bit_of(uint64_t request)
{
	return UINT64_C(1) << request % PIPELINED_MAX;
}

void responses_expect(struct http_filter *filter, bool is_head)
{
	struct http_responses *responses = &filter->responses;
	uint64_t bit = bit_of(filter->requests);

	responses->heads = is_head ? responses->heads | bit : responses->heads & ~bit;
	responses->had_head |= is_head;
	if (filter->requests - responses->count > PIPELINED_MAX)
		responses->state = HTTP_RESPONSE_LOST;
}

/* A server that wrongly sent a body for HEAD would let that body pass for the agreement. */
static bool may_switch(const struct http_filter *filter)
{
	return filter->responses.count + 1 == filter->requests && !filter->responses.had_head &&
	       filter->request.wants_websocket && filter->state == HTTP_REQUEST_LINE &&
	       !filter->line.size;
}

static int read_status(struct http_filter *filter, const char *line, struct bh_err *err)
{
	struct http_responses *responses = &filter->responses;
	const char *code = bh_skip_prefix(line, "HTTP/1.1 ") ?: bh_skip_prefix(line, "HTTP/1.0 ");
	uint64_t status;

	responses->state = HTTP_RESPONSE_LOST;
	if (!code || !http_parse_number(code, 3, 10, &status) ||
	    responses->count == filter->requests)
		return 0;
	if (status == 407 && filter->origin)
		return bh_refuse(err, EPROTO, "it answered %s", code);
	if (status == 101 && may_switch(filter))
		filter->state = HTTP_OTHER_PROTOCOL;
	else if (status != 101)
		responses->state = HTTP_RESPONSE_FIELD;
	responses->status = status;
	responses->has_length = responses->chunked = false;
	return 0;
}

static int read_field(struct http_filter *filter, char *line, struct bh_err *err)
{
	struct http_responses *responses = &filter->responses;
	const char *name = strsep(&line, ":");
	const char *value = line ? line + strspn(line, HTTP_BLANKS) : "";
	bool is_clear = !responses->has_length && !responses->chunked;

	/* Squid's error pages repeat the request, with its Proxy-Authorization. */
	if (filter->origin && strcasecmp(name, "X-Squid-Error") == 0)
		return bh_refuse(err, EPROTO, "it answered %u, %s", responses->status, value);
	if (strcasecmp(name, "Content-Length") == 0) {
		responses->has_length = true;
		is_clear &=
			http_parse_number(value, strcspn(value, HTTP_BLANKS), 10, &responses->left);
	} else if (strcasecmp(name, "Transfer-Encoding") == 0) {
		responses->chunked = true;
		is_clear &= strcasecmp(value, "chunked") == 0;
	} else {
		return 0;
	}
	if (!is_clear)
		responses->state = HTTP_RESPONSE_LOST;
	return 0;
}

static void end_head(struct http_responses *responses)
{
	responses->state = HTTP_RESPONSE_STATUS;
	if (responses->status < 200)
		return;
	responses->count++;
	if (responses->status == 204 || responses->status == 304 ||
	    responses->heads & bit_of(responses->count))
		return;
	if (responses->chunked)
		responses->state = HTTP_RESPONSE_CHUNK_SIZE;
	else if (!responses->has_length)
		responses->state = HTTP_RESPONSE_LAST;
	else if (responses->left)
		responses->state = HTTP_RESPONSE_BODY;
}

static void read_chunk_size(struct http_responses *responses, const char *line)
{
	if (!http_parse_number(line, strcspn(line, "; \t"), 16, &responses->left))
		responses->state = HTTP_RESPONSE_LOST;
	else
		responses->state = responses->left ? HTTP_RESPONSE_CHUNK : HTTP_RESPONSE_TRAILER;
	responses->left += strlen("\r\n");
}

static int end_line(struct http_filter *filter, struct bh_err *err)
{
	struct http_responses *responses = &filter->responses;
	char *line = responses->line;
	size_t size = responses->line_size;

	size -= size > 0 && line[size - 1] == '\r';
	line[size] = '\0';
	responses->line_size = 0;
	if (responses->state == HTTP_RESPONSE_STATUS)
		return read_status(filter, line, err);
	if (responses->state == HTTP_RESPONSE_FIELD && size > 0)
		return read_field(filter, line, err);
	if (responses->state == HTTP_RESPONSE_FIELD)
		end_head(responses);
	else if (responses->state == HTTP_RESPONSE_CHUNK_SIZE)
		read_chunk_size(responses, line);
	else if (size == 0)
		responses->state = HTTP_RESPONSE_STATUS;
	return 0;
}

static void skip_body(struct http_responses *responses, struct bh_reader *r)
{
	size_t size = bh_min(r->left, responses->left);

	bh_read_view(r, size);
	responses->left -= size;
	if (responses->left == 0)
		responses->state = responses->state == HTTP_RESPONSE_CHUNK
					   ? HTTP_RESPONSE_CHUNK_SIZE
					   : HTTP_RESPONSE_STATUS;
}

int responses_observe(struct http_filter *filter, const uint8_t *data, size_t size,
		      struct bh_err *err)
{
	struct http_responses *responses = &filter->responses;
	struct bh_reader r = { data, size };

	while (r.left && responses->state < HTTP_RESPONSE_LAST) {
		char byte;

		if (responses->state == HTTP_RESPONSE_BODY ||
		    responses->state == HTTP_RESPONSE_CHUNK) {
			skip_body(responses, &r);
			continue;
		}
		byte = (char)bh_read_u8(&r);
		if (byte == '\n' && end_line(filter, err) < 0)
			return bh_err_result(err);
		if (byte != '\n' && responses->line_size < sizeof(responses->line) - 1)
			responses->line[responses->line_size++] = byte;
	}
	if (filter->origin && responses->state == HTTP_RESPONSE_LOST &&
	    filter->state != HTTP_OTHER_PROTOCOL)
		return bh_refuse(err, EPROTO, "its answers cannot be told apart");
	return 0;
}
