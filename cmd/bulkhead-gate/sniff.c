/*
 * Many protocols have lines like "get /page/1", which is nearly a request of HTTP/0.9. Such a
 * stream is doubtful: it passes unchanged, but whatever a lax HTTP server could take for the name
 * of a host is checked, until the server's answer shows that it is no HTTP server.
 */
#include <ctype.h>

#include "http_parts.h"

#define VERSION_PREFIX "HTTP/"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* A line, as a server that splits it at white space sees it. */
struct words {
	struct word {
		const char *text;
		size_t size;
	} method, target, last;
	size_t count;
	bool mentions_version; /* a word other than the first starts like one */
};

static bool ends_line(uint8_t byte)
{
	return byte == '\r' || byte == '\n';
}

static bool starts_with(struct word word, const char *prefix)
{
	return word.size >= strlen(prefix) && strncasecmp(word.text, prefix, strlen(prefix)) == 0;
}

static bool consists_of(struct word word, size_t skipped, const char *allowed)
{
	return word.size > skipped && skipped + strspn(word.text + skipped, allowed) == word.size;
}

static struct words split(const struct bh_buf *line)
{
	struct words words = { { "" }, { "" }, { "" } };

	for (size_t at = 0; at < line->size; at++) {
		struct word word = { bh_buf_text(line) + at };

		for (; at < line->size && !isspace(line->data[at]); at++)
			word.size++;
		if (word.size == 0)
			continue;
		if (++words.count <= 2)
			*(words.count == 1 ? &words.method : &words.target) = word;
		words.mentions_version |= words.count > 1 && starts_with(word, VERSION_PREFIX);
		words.last = word;
	}
	return words;
}

/* Returns what follows "scheme://" in a word, or NULL. */
static const char *url_authority(struct word word)
{
	return bh_skip_prefix(word.text + strspn(word.text, HTTP_TOKEN), "://");
}

static bool has_target(const struct words *words)
{
	return consists_of(words->method, 0, HTTP_TOKEN) &&
	       (words->target.text[0] == '/' || url_authority(words->target));
}

static bool ends_in_version(const struct words *words)
{
	return words->count > 1 && starts_with(words->last, VERSION_PREFIX) &&
	       consists_of(words->last, strlen(VERSION_PREFIX), HTTP_DIGITS ".");
}

static bool is_request(const struct words *words)
{
	return ends_in_version(words) &&
	       (has_target(words) ||
		(words->count <= 3 && consists_of(words->method, 0, HTTP_TOKEN)));
}

/* Checks the line as a request without a version, which has no fields to wait for. */
static int check_bare_request(struct http_filter *filter, const struct words *words,
			      struct bh_err *err)
{
	const char *authority = url_authority(words->target);

	if (words->target.text[0] != '{' && /* which is how NATS says hello */
	    http_check_method(filter, words->method.text, words->method.size, err) < 0)
		return bh_err_result(err);
	if (authority)
		return http_check_authority(filter, authority, strcspn(authority, "/? \t"), err);
	if (has_target(words) && consists_of(words->method, 0, CAPITALS) &&
	    (words->count == 2 || words->mentions_version || starts_with(words->method, "GET")))
		return filter->check_host(filter, NULL, err);
	return 0;
}

static int judge_first_line(struct http_filter *filter, bool is_whole, struct bh_err *err)
{
	struct words words = split(&filter->line);
	bool resembles = has_target(&words) || words.mentions_version;

	if (is_request(&words))
		return 0;
	if (!resembles || filter->sniffer.server_is_other)
		filter->state = HTTP_OTHER_PROTOCOL;
	else if (!is_whole && has_target(&words))
		return http_malformed(err, "too long a head");
	else if (check_bare_request(filter, &words, err) < 0)
		return bh_err_result(err);
	else
		filter->state = HTTP_DOUBTFUL;
	/* What is left in the buffer keeps the line from counting as an empty one. */
	bh_buf_free(&filter->line);
	bh_buf_append(&filter->line, "-", 1);
	return 0;
}

ssize_t sniff_feed_first_line(struct http_filter *filter, const uint8_t *data, size_t size,
			      struct bh_buf *out, struct bh_err *err)
{
	struct bh_buf *line = &filter->line;
	size_t taken = 0;

	/* Servers skip empty lines before a request. */
	while (!line->size && taken < size && ends_line(data[taken]))
		taken++;
	if (taken == 0) {
		while (taken < size && !ends_line(data[taken]) &&
		       line->size + taken < HTTP_HEAD_SIZE_MAX)
			taken++;
		bh_buf_append(line, data, taken);
	}
	bh_buf_append(out, data, taken);
	return taken > 0 ? (ssize_t)taken : judge_first_line(filter, ends_line(data[0]), err);
}

/* Whether a line so far is the name of the Host field, with any white space around it. */
static bool is_host_name(const struct bh_buf *line)
{
	struct words words = split(line);

	return words.count == 1 && words.method.size == strlen("host") &&
	       starts_with(words.method, "host");
}

/*
 * Checks what may be a second request. Nothing says where the body before it ends, so it cannot be
 * followed, and it needs the right to go to any site at the address.
 */
static int check_later_request(struct http_filter *filter, const struct words *words,
			       struct bh_err *err)
{
	if (memmem(filter->line.data, filter->line.size, HTTP2_FIRST_LINE,
		   strlen(HTTP2_FIRST_LINE)))
		return http_malformed(err, "a malformed preface");
	if (check_bare_request(filter, words, err) < 0)
		return bh_err_result(err);
	return filter->check_host(filter, NULL, err);
}

static int end_doubtful_line(struct http_filter *filter, uint8_t end, struct bh_buf *out,
			     struct bh_err *err)
{
	struct http_sniffer *sniffer = &filter->sniffer;
	struct words words = split(&filter->line);

	if (sniffer->in_host) {
		if (words.count > 1)
			return http_malformed(err, "a malformed host");
		if (http_check_authority(filter, words.method.text, words.method.size, err) < 0)
			return bh_err_result(err);
		bh_buf_append(out, filter->line.data, filter->line.size);
	} else if (sniffer->after_head &&
		   (ends_in_version(&words) || url_authority(words.target))) {
		if (check_later_request(filter, &words, err) < 0)
			return bh_err_result(err);
	} else if (words.count == 0 && !(end == '\n' && sniffer->after_return)) {
		sniffer->after_head = true;
	}
	sniffer->in_host = false;
	bh_buf_free(&filter->line);
	return 0;
}

static bool server_is_http(const struct http_sniffer *sniffer)
{
	return sniffer->server_matched == strlen(VERSION_PREFIX);
}

/* It takes a byte at a time. The value of a Host field is held until its line ends. */
ssize_t sniff_feed_doubtful(struct http_filter *filter, const uint8_t *data, size_t size,
			    struct bh_buf *out, struct bh_err *err)
{
	struct http_sniffer *sniffer = &filter->sniffer;
	struct bh_buf *line = &filter->line;
	bool is_held = sniffer->in_host && !ends_line(data[0]);

	if (server_is_http(sniffer))
		return http_malformed(err, "a first line that is not HTTP/1.0 or HTTP/1.1");
	if (ends_line(data[0])) {
		if (end_doubtful_line(filter, data[0], out, err) < 0)
			return bh_err_result(err);
	} else if (data[0] == ':' && !sniffer->in_host && !sniffer->after_colon &&
		   is_host_name(line)) {
		sniffer->in_host = true;
		bh_buf_free(line);
	} else if (line->size < HTTP_HEAD_SIZE_MAX) {
		bh_buf_append(line, data, 1);
	} else if (is_held) {
		return http_malformed(err, "too long a head");
	}
	sniffer->after_colon = data[0] == ':' || (sniffer->after_colon && !ends_line(data[0]));
	sniffer->after_return = data[0] == '\r';
	if (!is_held)
		bh_buf_append(out, data, 1);
	return 1;
}

void sniff_observe(struct http_filter *filter, const uint8_t *data, size_t size)
{
	struct http_sniffer *sniffer = &filter->sniffer;

	for (size_t i = 0; i < size && !server_is_http(sniffer) && !sniffer->server_is_other; i++)
		if (data[i] == (uint8_t)VERSION_PREFIX[sniffer->server_matched])
			sniffer->server_matched++;
		else
			sniffer->server_is_other = true;
	/* After a whole head, the answer may be a page with no head of its own, as in HTTP/0.9. */
	if (filter->state == HTTP_DOUBTFUL && sniffer->server_is_other && !sniffer->after_head &&
	    !sniffer->in_host)
		filter->state = HTTP_OTHER_PROTOCOL;
}
