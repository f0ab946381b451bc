#include <arpa/inet.h>
#include <ctype.h>
#include <inttypes.h>

#include "base/alloc.h"
#include "base/hostname.h"
#include "http_parts.h"

int http_check_authority(struct http_filter *filter, const char *text, size_t size,
			 struct bh_err *err)
{
	const char *end = text[0] == '[' ? memchr(text, ']', size) : NULL;
	size_t host_size = end ? (size_t)(end - text + 1) : bh_min(strcspn(text, ":"), size);
	char name[BH_HOSTNAME_SIZE];

	if (host_size < size && (text[host_size] != ':' ||
				 host_size + 1 + strspn(text + host_size + 1, HTTP_DIGITS) < size))
		return http_malformed(err, "a malformed host");
	if (end && strspn(text + 1, HTTP_DIGITS "abcdefABCDEF:.") == host_size - 2)
		return filter->check_host(filter, NULL, err);
	if (!bh_hostname_parse(text, host_size, name))
		return http_malformed(err, "a malformed host");
	return filter->check_host(filter, inet_pton(AF_INET, name, &(in_addr_t){ 0 }) ? NULL : name,
				  err);
}

int http_check_method(const struct http_filter *filter, const char *method, size_t size,
		      struct bh_err *err)
{
	if (size == strlen("CONNECT") && strncasecmp(method, "CONNECT", size) == 0)
		return bh_refuse(err, EPERM, "CONNECT would open a tunnel to another host");
	if (filter->secret_count && size == strlen("TRACE") &&
	    strncasecmp(method, "TRACE", size) == 0)
		return bh_refuse(err, EPERM, "TRACE would show the secret header");
	return 0;
}

/* Checks a target, and sets *path to what follows its host. */
static int check_target(struct http_filter *filter, const char *target, const char **path,
			struct bh_err *err)
{
	const char *authority =
		bh_skip_prefix(target, "http://") ?: bh_skip_prefix(target, "https://");

	*path = authority ? authority + strcspn(authority, "/? ") : target + (target[0] == '*');
	if (authority)
		return http_check_authority(filter, authority, *path - authority, err);
	if (target[0] == '/' || bh_skip_prefix(target, "* "))
		return 0;
	return http_malformed(err, "a target that is neither a path nor a URL");
}

static int read_request_line(struct http_filter *filter, const char *line, struct bh_err *err)
{
	size_t method_size = strspn(line, HTTP_TOKEN);
	const char *version = line[method_size] == ' ' ? strchr(line + method_size + 1, ' ') : NULL;
	const char *path;

	/* If the server has switched protocols, it would take the secret for data, to echo or keep.
	 */
	if (filter->secret_count && filter->request.has_upgrade &&
	    filter->responses.count < filter->requests)
		return bh_refuse(err, EPERM, "a request follows an upgrade that was not declined");
	filter->request = (struct http_request){ .is_1_0 = bh_streq(version, " HTTP/1.0") };
	if (method_size == 0 || strchr(line, '\t') ||
	    !(filter->request.is_1_0 || bh_streq(version, " HTTP/1.1")))
		return http_malformed(err, "a first line that is not HTTP/1.0 or HTTP/1.1");
	if (http_check_method(filter, line, method_size, err) < 0 ||
	    check_target(filter, line + method_size + 1, &path, err) < 0)
		return bh_err_result(err);
	filter->requests++;
	responses_expect(filter, strncasecmp(line, "HEAD ", method_size + 1) == 0);
	filter->state = HTTP_FIELD;
	if (filter->origin) {
		filter->request.target_offset = method_size + 1;
		bh_buf_printf(&filter->head, "%.*s %s\r\n", (int)method_size, line, path);
	} else {
		bh_buf_printf(&filter->head, "%s\r\n", filter->sniff ? "" : line);
	}
	filter->sniff = false;
	return 0;
}

/*
 * Starts on HTTP/2 in the clear, with prior knowledge or after an upgrade. The rest of its preface
 * ends the connection if the server speaks HTTP/1. A secret is not trusted to that.
 */
static int read_first_line(struct http_filter *filter, const char *line, struct bh_buf *out,
			   struct bh_err *err)
{
	if (!bh_streq(line, HTTP2_FIRST_LINE) || filter->secret_count || filter->origin)
		return read_request_line(filter, line, err);
	bh_buf_printf(out, "%s\r\n", filter->sniff ? "" : line);
	http2_start(filter, true);
	return 0;
}

bool http_parse_number(const char *text, size_t size, int base, uint64_t *out)
{
	*out = strtoull(text, NULL, base);
	return size > 0 && size <= 15 &&
	       strspn(text, base == 16 ? HTTP_DIGITS "abcdefABCDEF" : HTTP_DIGITS) == size;
}

static int note_field(struct http_filter *filter, const char *name, const char *value,
		      struct bh_err *err)
{
	struct http_request *request = &filter->request;
	bool framed = request->has_length || request->chunked;

	if (strcasecmp(name, "Host") == 0) {
		if (request->has_host)
			return http_malformed(err, "two Host fields");
		request->has_host = true;
		return http_check_authority(filter, value, strlen(value), err);
	}
	if (strcasecmp(name, "Content-Length") == 0) {
		if (framed || !http_parse_number(value, strlen(value), 10, &filter->left))
			return http_malformed(err, "an ambiguous length");
		request->has_length = true;
	} else if (strcasecmp(name, "Transfer-Encoding") == 0) {
		if (framed || request->is_1_0 || strcasecmp(value, "chunked") != 0)
			return http_malformed(err, "an ambiguous length");
		request->chunked = true;
	} else if (strcasecmp(name, "Upgrade") == 0) {
		if (request->has_upgrade)
			return http_malformed(err, "two Upgrade fields");
		request->has_upgrade = true;
		request->wants_websocket = strcasecmp(value, "websocket") == 0;
	}
	return 0;
}

bool http_is_secret(const struct http_filter *filter, const char *name)
{
	for (size_t i = 0; i < filter->secret_count; i++)
		if (strcasecmp(name, filter->secrets[i].name) == 0)
			return true;
	return false;
}

static int read_field(struct http_filter *filter, char *line, struct bh_err *err)
{
	size_t name_size = strspn(line, HTTP_TOKEN);
	char *value = line + name_size + 1;

	if (name_size == 0 || line[name_size] != ':')
		return http_malformed(err, "a malformed field");
	line[name_size] = '\0';
	value += strspn(value, HTTP_BLANKS);
	for (size_t size = strlen(value); size > 0 && isblank((uint8_t)value[size - 1]); size--)
		value[size - 1] = '\0';
	if (!http_is_secret(filter, line))
		bh_buf_printf(&filter->head, "%s: %s\r\n", line, value);
	return note_field(filter, line, value, err);
}

static int end_head(struct http_filter *filter, struct bh_buf *out, struct bh_err *err)
{
	bool is_trailer = filter->state == HTTP_TRAILER;

	if (filter->secret_count && !filter->request.has_host)
		return http_malformed(err, "no Host field");
	/* It would get the server's default site, as a request for the bare address does. */
	if (!filter->request.has_host && filter->check_host(filter, NULL, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < filter->secret_count && !is_trailer; i++)
		bh_buf_printf(&filter->head, "%s: %s\r\n", filter->secrets[i].name,
			      filter->secrets[i].value);
	if (filter->origin && !is_trailer) {
		bh_buf_append(out, filter->head.data, filter->request.target_offset);
		bh_buf_consume(&filter->head, filter->request.target_offset);
		bh_buf_printf(out, "%s", filter->origin);
	}
	bh_buf_printf(out, "%s\r\n", bh_buf_text(&filter->head));
	bh_buf_free(&filter->head);
	if (filter->request.chunked && !is_trailer)
		filter->state = HTTP_CHUNK_SIZE;
	else
		filter->state = filter->left ? HTTP_BODY : HTTP_REQUEST_LINE;
	return 0;
}

static int read_chunk_size(struct http_filter *filter, const char *line, struct bh_buf *out,
			   struct bh_err *err)
{
	if (!http_parse_number(line, strcspn(line, ";"), 16, &filter->left))
		return http_malformed(err, "a malformed chunk");
	bh_buf_printf(out, "%" PRIx64 "\r\n", filter->left);
	filter->state = filter->left ? HTTP_CHUNK : HTTP_TRAILER;
	return 0;
}

/* Acts on one whole line, which is in the filter's buffer, without its end. */
static int read_line(struct http_filter *filter, char *line, struct bh_buf *out, struct bh_err *err)
{
	switch (filter->state) {
	case HTTP_REQUEST_LINE:
		return line[0] ? read_first_line(filter, line, out, err) : 0;
	case HTTP_CHUNK_SIZE:
		return read_chunk_size(filter, line, out, err);
	case HTTP_CHUNK_END:
		filter->state = HTTP_CHUNK_SIZE;
		bh_buf_append(out, "\r\n", 2);
		return line[0] ? http_malformed(err, "a malformed chunk") : 0;
	default:
		return line[0] ? read_field(filter, line, err) : end_head(filter, out, err);
	}
}

static int end_line(struct http_filter *filter, struct bh_buf *out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf line = filter->line;

	filter->line = (struct bh_buf){ 0 };
	line.size -= line.size > 1 && line.data[line.size - 2] == '\r' ? 2 : 1;
	line.data[line.size] = '\0';
	for (size_t i = 0; i < line.size; i++)
		if (iscntrl(line.data[i]) && line.data[i] != '\t')
			return http_malformed(err, "a control character");
	return read_line(filter, (char *)line.data, out, err);
}

/* The feed_ functions return how many bytes they took, or -errno. */

static ssize_t feed_line(struct http_filter *filter, const uint8_t *data, size_t size,
			 struct bh_buf *out, struct bh_err *err)
{
	const uint8_t *end = memchr(data, '\n', size);
	size_t taken = end ? (size_t)(end - data + 1) : size;

	if (filter->head.size + filter->line.size + taken > HTTP_HEAD_SIZE_MAX)
		return http_malformed(err, "too long a head");
	bh_buf_append(&filter->line, data, taken);
	return end && end_line(filter, out, err) < 0 ? bh_err_result(err) : (ssize_t)taken;
}

static ssize_t feed_body(struct http_filter *filter, const uint8_t *data, size_t size,
			 struct bh_buf *out)
{
	size_t taken = bh_min(size, filter->left);

	bh_buf_append(out, data, taken);
	filter->left -= taken;
	if (filter->left == 0)
		filter->state = filter->state == HTTP_CHUNK ? HTTP_CHUNK_END : HTTP_REQUEST_LINE;
	return (ssize_t)taken;
}

static ssize_t feed_first_line(struct http_filter *filter, const uint8_t *data, size_t size,
			       struct bh_buf *out, struct bh_err *err)
{
	const struct bh_buf *line = &filter->line;
	ssize_t taken;

	if (line->size && line->data[line->size - 1] == '\r')
		return data[0] == '\n' ? feed_line(filter, data, 1, out, err)
				       : http_malformed(err, "a control character");
	taken = sniff_feed_first_line(filter, data, size, out, err);
	if (taken == 0 && filter->state == HTTP_REQUEST_LINE)
		return feed_line(filter, data, 1, out, err);
	return taken;
}

static ssize_t feed_some(struct http_filter *filter, const uint8_t *data, size_t size,
			 struct bh_buf *out, struct bh_err *err)
{
	switch (filter->state) {
	case HTTP_OTHER_PROTOCOL:
		bh_buf_append(out, data, size);
		return (ssize_t)size;
	case HTTP_DOUBTFUL:
		return sniff_feed_doubtful(filter, data, size, out, err);
	case HTTP_VERSION_2:
		if (out->size <= HTTP_HEAD_SIZE_MAX)
			return http2_feed(filter, data, size, out, err);
		bh_buf_append(&filter->backlog, data, size);
		return (ssize_t)size;
	case HTTP_BODY:
	case HTTP_CHUNK:
		return feed_body(filter, data, size, out);
	default:
		return filter->sniff ? feed_first_line(filter, data, size, out, err)
				     : feed_line(filter, data, size, out, err);
	}
}

void http_filter_expect_version_2(struct http_filter *filter)
{
	http2_start(filter, false);
}

int http_filter_feed(struct http_filter *filter, const void *data, size_t size, struct bh_buf *out,
		     struct bh_err *err)
{
	for (size_t done = 0; done < size;) {
		ssize_t taken =
			feed_some(filter, (const uint8_t *)data + done, size - done, out, err);

		if (taken < 0)
			return (int)taken;
		done += taken;
	}
	return 0;
}

int http_filter_resume(struct http_filter *filter, struct bh_buf *out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf backlog = filter->backlog;

	filter->backlog = (struct bh_buf){ 0 };
	return http_filter_feed(filter, backlog.data, backlog.size, out, err);
}

bool http_filter_holds_bytes(const struct http_filter *filter)
{
	const struct bh_buf *line = &filter->line;

	if (filter->state == HTTP_VERSION_2)
		return http2_holds_bytes(filter->http2);
	if (filter->state == HTTP_DOUBTFUL)
		return filter->sniffer.in_host;
	if (filter->sniff)
		return line->size && line->data[line->size - 1] == '\r';
	return filter->head.size || line->size;
}

int http_filter_observe(struct http_filter *filter, const void *data, size_t size,
			struct bh_err *err)
{
	if (filter->state == HTTP_OTHER_PROTOCOL)
		return 0;
	sniff_observe(filter, data, size);
	/* A server of HTTP/2 may speak before the client has shown which version this is. */
	if (filter->requests == 0)
		http2_observe(&filter->frames, data, size);
	return responses_observe(filter, data, size, err);
}

void http_filter_answer(const struct http_filter *filter, unsigned status, const char *text,
			struct bh_buf *out)
{
	bh_auto(bh_freep) char *body = bh_format("bulkhead: %s\n", text);

	if (filter->state == HTTP_VERSION_2)
		http2_answer(filter, status, body, out);
	else
		bh_buf_printf(
			out,
			"HTTP/1.1 %u %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
			"Connection: close\r\n\r\n%s",
			status, status == 403 ? "Forbidden" : "Bad Gateway", strlen(body), body);
}

void http_filter_free(struct http_filter *filter)
{
	bh_buf_free(&filter->line);
	bh_buf_free(&filter->head);
	bh_buf_free(&filter->backlog);
	http2_free(bh_take(&filter->http2));
}
