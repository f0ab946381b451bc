#include "http.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <inttypes.h>

#include "base/hostname.h"

#define DIGITS "0123456789"
#define TOKEN "!#$%&'*+-.^_`|~" DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define BLANKS " \t"
#define SWITCHING "HTTP/1.1 101 "

#define malformed(err, what) bh_refuse(err, EBADMSG, "the HTTP request has " what)

/* Checks the host in "host", "host:port" or "[address]:port". */
static int check_authority(struct http_filter *filter, const char *text, size_t size,
			   struct bh_err *err)
{
	const char *end = text[0] == '[' ? memchr(text, ']', size) : NULL;
	size_t host_size = end ? (size_t)(end - text + 1) : bh_min(strcspn(text, ":"), size);
	char name[BH_HOSTNAME_SIZE];

	if (host_size < size &&
	    (text[host_size] != ':' || host_size + 1 + strspn(text + host_size + 1, DIGITS) < size))
		return malformed(err, "a malformed host");
	if (end && strspn(text + 1, DIGITS "abcdefABCDEF:.") == host_size - 2)
		return filter->check_host(filter, NULL, err);
	if (!bh_hostname_parse(text, host_size, name))
		return malformed(err, "a malformed host");
	return filter->check_host(filter, inet_pton(AF_INET, name, &(in_addr_t){ 0 }) ? NULL : name,
				  err);
}

static int check_target(struct http_filter *filter, const char *target, struct bh_err *err)
{
	const char *authority =
		bh_skip_prefix(target, "http://") ?: bh_skip_prefix(target, "https://");

	if (authority)
		return check_authority(filter, authority, strcspn(authority, "/? "), err);
	if (target[0] == '/' || bh_skip_prefix(target, "* "))
		return 0;
	return malformed(err, "a target that is neither a path nor a URL");
}

static int read_request_line(struct http_filter *filter, const char *line, struct bh_err *err)
{
	size_t method_size = strspn(line, TOKEN);
	const char *version = line[method_size] == ' ' ? strchr(line + method_size + 1, ' ') : NULL;

	filter->request = (struct http_request){ .is_1_0 = bh_streq(version, " HTTP/1.0") };
	if (method_size == 0 || strchr(line, '\t') ||
	    !(filter->request.is_1_0 || bh_streq(version, " HTTP/1.1")))
		return malformed(err, "a first line that is not HTTP/1.0 or HTTP/1.1");
	if (strncasecmp(line, "CONNECT ", method_size + 1) == 0)
		return bh_refuse(err, EPERM, "CONNECT would open a tunnel to another host");
	if (filter->secret_count && strncasecmp(line, "TRACE ", method_size + 1) == 0)
		return bh_refuse(err, EPERM, "TRACE would show the secret header");
	filter->requests++;
	filter->state = HTTP_FIELD;
	bh_buf_printf(&filter->head, "%s\r\n", filter->sniff ? "" : line);
	filter->sniff = false;
	return check_target(filter, line + method_size + 1, err);
}

/* Parses a number of at most 15 digits, so that no server overflows. */
static bool parse_number(const char *text, size_t size, int base, uint64_t *out)
{
	*out = strtoull(text, NULL, base);
	return size > 0 && size <= 15 &&
	       strspn(text, base == 16 ? DIGITS "abcdefABCDEF" : DIGITS) == size;
}

static int note_field(struct http_filter *filter, const char *name, const char *value,
		      struct bh_err *err)
{
	struct http_request *request = &filter->request;
	bool framed = request->has_length || request->chunked;

	if (strcasecmp(name, "Host") == 0) {
		if (request->has_host)
			return malformed(err, "two Host fields");
		request->has_host = true;
		return check_authority(filter, value, strlen(value), err);
	}
	if (strcasecmp(name, "Content-Length") == 0) {
		if (framed || !parse_number(value, strlen(value), 10, &filter->left))
			return malformed(err, "an ambiguous length");
		request->has_length = true;
	} else if (strcasecmp(name, "Transfer-Encoding") == 0) {
		if (framed || request->is_1_0 || strcasecmp(value, "chunked") != 0)
			return malformed(err, "an ambiguous length");
		request->chunked = true;
	} else if (strcasecmp(name, "Upgrade") == 0) {
		if (request->has_upgrade)
			return malformed(err, "two Upgrade fields");
		request->has_upgrade = true;
		request->wants_websocket = strcasecmp(value, "websocket") == 0;
	}
	return 0;
}

static bool is_secret(const struct http_filter *filter, const char *name)
{
	for (size_t i = 0; i < filter->secret_count; i++)
		if (strcasecmp(name, filter->secrets[i].name) == 0)
			return true;
	return false;
}

static int read_field(struct http_filter *filter, char *line, struct bh_err *err)
{
	size_t name_size = strspn(line, TOKEN);
	char *value = line + name_size + 1;

	if (name_size == 0 || line[name_size] != ':')
		return malformed(err, "a malformed field");
	line[name_size] = '\0';
	value += strspn(value, BLANKS);
	for (size_t size = strlen(value); size > 0 && isblank((uint8_t)value[size - 1]); size--)
		value[size - 1] = '\0';
	if (!is_secret(filter, line))
		bh_buf_printf(&filter->head, "%s: %s\r\n", line, value);
	return note_field(filter, line, value, err);
}

static int end_head(struct http_filter *filter, struct bh_buf *out, struct bh_err *err)
{
	bool is_trailer = filter->state == HTTP_TRAILER;

	if (filter->secret_count && !filter->request.has_host)
		return malformed(err, "no Host field");
	/* It would get the server's default site, as a request for the bare address does. */
	if (!filter->request.has_host && filter->check_host(filter, NULL, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < filter->secret_count && !is_trailer; i++)
		bh_buf_printf(&filter->head, "%s: %s\r\n", filter->secrets[i].name,
			      filter->secrets[i].value);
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
	if (!parse_number(line, strcspn(line, ";"), 16, &filter->left))
		return malformed(err, "a malformed chunk");
	bh_buf_printf(out, "%" PRIx64 "\r\n", filter->left);
	filter->state = filter->left ? HTTP_CHUNK : HTTP_TRAILER;
	return 0;
}

/* Acts on one whole line, which is in the filter's buffer, without its end. */
static int read_line(struct http_filter *filter, char *line, struct bh_buf *out, struct bh_err *err)
{
	switch (filter->state) {
	case HTTP_REQUEST_LINE:
		return line[0] ? read_request_line(filter, line, err) : 0;
	case HTTP_CHUNK_SIZE:
		return read_chunk_size(filter, line, out, err);
	case HTTP_CHUNK_END:
		filter->state = HTTP_CHUNK_SIZE;
		bh_buf_append(out, "\r\n", 2);
		return line[0] ? malformed(err, "a malformed chunk") : 0;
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
			return malformed(err, "a control character");
	return read_line(filter, (char *)line.data, out, err);
}

/* The feed_ functions return how many bytes they took, or -errno. */

static ssize_t feed_line(struct http_filter *filter, const uint8_t *data, size_t size,
			 struct bh_buf *out, struct bh_err *err)
{
	const uint8_t *end = memchr(data, '\n', size);
	size_t taken = end ? (size_t)(end - data + 1) : size;

	if (filter->head.size + filter->line.size + taken > HTTP_HEAD_SIZE_MAX)
		return malformed(err, "too long a head");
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

/* Whether any server might take a line for a request: it has a version, or a word and a target. */
static bool resembles_request(const struct bh_buf *line)
{
	const char *word = bh_buf_text(line) + strspn(bh_buf_text(line), BLANKS);
	const char *gap = word + strspn(word, TOKEN);
	const char *target = gap + strspn(gap, BLANKS);

	for (size_t i = 1; i < line->size; i++)
		if (isspace(line->data[i - 1]) &&
		    strncasecmp(bh_buf_text(line) + i, "HTTP/", strlen("HTTP/")) == 0)
			return true;
	return gap > word && target > gap &&
	       (target[0] == '/' || bh_skip_prefix(target + strspn(target, TOKEN), "://"));
}

static ssize_t feed_first_line(struct http_filter *filter, const uint8_t *data, size_t size,
			       struct bh_buf *out, struct bh_err *err)
{
	struct bh_buf *line = &filter->line;
	size_t taken = 0;

	/* Servers skip empty lines before a request. */
	while (!line->size && taken < size && (data[taken] == '\r' || data[taken] == '\n'))
		taken++;
	if (taken == 0) {
		while (taken < size && data[taken] != '\r' && data[taken] != '\n' &&
		       line->size + taken < HTTP_HEAD_SIZE_MAX)
			taken++;
		bh_buf_append(line, data, taken);
	}
	bh_buf_append(out, data, taken);
	if (taken > 0)
		return (ssize_t)taken;
	if (resembles_request(line))
		return feed_line(filter, data, 1, out, err);
	filter->state = HTTP_OTHER_PROTOCOL;
	bh_buf_free(line);
	return 0;
}

static ssize_t feed_some(struct http_filter *filter, const uint8_t *data, size_t size,
			 struct bh_buf *out, struct bh_err *err)
{
	const struct bh_buf *line = &filter->line;

	if (filter->state == HTTP_OTHER_PROTOCOL) {
		bh_buf_append(out, data, size);
		return (ssize_t)size;
	}
	if (filter->state == HTTP_BODY || filter->state == HTTP_CHUNK)
		return feed_body(filter, data, size, out);
	if (filter->sniff && !(line->size && line->data[line->size - 1] == '\r'))
		return feed_first_line(filter, data, size, out, err);
	if (filter->sniff && data[0] != '\n')
		return malformed(err, "a control character");
	return feed_line(filter, data, size, out, err);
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

bool http_filter_holds_bytes(const struct http_filter *filter)
{
	const struct bh_buf *line = &filter->line;

	if (filter->sniff)
		return line->size && line->data[line->size - 1] == '\r';
	return filter->head.size || line->size;
}

/* Responses are not parsed, so only the first one can be recognised as a switch. */
void http_filter_observe(struct http_filter *filter, const void *data, size_t size)
{
	size_t *matched = &filter->switch_matched, whole = strlen(SWITCHING);

	if (*matched >= whole)
		return;
	size = bh_min(size, whole - *matched);
	*matched = memcmp(data, &SWITCHING[*matched], size) == 0 ? *matched + size : SIZE_MAX;
	if (*matched == whole && filter->requests == 1 && filter->request.wants_websocket &&
	    filter->state == HTTP_REQUEST_LINE && !filter->line.size)
		filter->state = HTTP_OTHER_PROTOCOL;
}

void http_filter_free(struct http_filter *filter)
{
	bh_buf_free(&filter->line);
	bh_buf_free(&filter->head);
}
