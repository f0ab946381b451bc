/* The same bytes as the proxy's variables, as its answers, and as what a client sends first. */
#include "proxy.h"

#include <assert.h>

#include "fuzz.h"
#include "http.h"

#define ORIGIN "http://origin.test"

static int allow_all(struct http_filter *filter, const char *name, struct bh_err *err)
{
	return 0;
}

/* Whatever a request names, the proxy is asked for our origin. */
static void forward(const uint8_t *data, size_t size)
{
	bh_auto(http_filter_free) struct http_filter filter = { allow_all, .origin = ORIGIN };
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct bh_err err;

	http_filter_feed(&filter, data, size / 2, &out, &err);
	if (out.size) {
		const char *path = bh_skip_prefix(strchr(bh_buf_text(&out), ' '), " " ORIGIN);

		assert(path && strchr("/? ", path[0]));
	}
	http_filter_observe(&filter, data + size / 2, size - size / 2, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	bh_auto(proxies_free) struct proxies proxies = { 0 };
	struct bh_err err;

	bh_buf_append(&text, data, size);
	proxies_parse(&(Gate__Proxies){ .https = (char *)text.data, (char *)text.data }, &proxies);
	assert(!strpbrk(proxies.https.authorization ?: "", "\r\n"));
	proxies_cover(&proxies, "a.test");
	if (proxy_read_answer(&text, &err) == 0)
		assert(data[strlen("HTTP/1.1 ")] == '2');
	proxy_can_forward(bh_buf_text(&text), size);
	forward(data, size);
	return 0;
}
