/* What the filter lets through must mean the same when it is read again, however it was cut. */
#include <assert.h>

#include "fuzz.h"
#include "http.h"

static int check_host(struct http_filter *filter, const char *name, struct bh_err *err)
{
	return name && name[0] == 'a' ? 0 : bh_refuse(err, EPERM, "refused");
}

static int run(bool sniff, const uint8_t *data, size_t size, size_t step, struct bh_buf *out)
{
	bh_auto(http_filter_free) struct http_filter filter = {
		.check_host = check_host,
		.secrets = &(struct http_field){ "Key", "secret" },
		.secret_count = !sniff,
		.sniff = sniff,
	};
	struct bh_err err;

	for (size_t at = 0; at < size; at += step)
		if (http_filter_feed(&filter, data + at, bh_min(step, size - at), out, &err) < 0 ||
		    filter.state == HTTP_VERSION_2) /* which has a target of its own */
			return -1;
	return 0;
}

static bool same(const struct bh_buf *a, const struct bh_buf *b)
{
	return a->size == b->size && memcmp(bh_buf_text(a), bh_buf_text(b), a->size) == 0;
}

/* Only the server's agreement ends the checks. The same bytes serve as its answer. */
static void answer(const uint8_t *data, size_t size)
{
	static const char request[] = "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\n\r\n";
	bh_auto(http_filter_free) struct http_filter filter = { .check_host = check_host };
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct bh_err err;

	http_filter_feed(&filter, request, strlen(request), &out, &err);
	http_filter_observe(&filter, data, size / 2, &err);
	http_filter_observe(&filter, data + size / 2, size - size / 2, &err);
	if (http_filter_feed(&filter, "\x81\0\r\n", 4, &out, &err) == 0)
		assert(memmem(data, size, " 101", 4));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	answer(data, size);
	for (int sniff = 0; sniff < 2 && size < HTTP_HEAD_SIZE_MAX / 4; sniff++) {
		bh_auto(bh_buf_free) struct bh_buf whole = { 0 }, cut = { 0 }, again = { 0 };
		int result = run(sniff, data, size, size, &whole);

		assert(run(sniff, data, size, 3, &cut) == result);
		assert(same(&whole, &cut) || memmem(data, size, "PRI * HTTP/2.0", 14));
		if (result == 0)
			assert(run(sniff, whole.data, whole.size, whole.size, &again) == 0 &&
			       same(&whole, &again));
	}
	return 0;
}
