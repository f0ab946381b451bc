#include <nghttp2/nghttp2.h>

#include "base/alloc.h"
#include "http.h"
#include "unit.h"

#define REQUEST(method, host) \
	":method", method, ":scheme", "https", ":path", "/", ":authority", host
#define FIELDS(...) ((const char *[]){ __VA_ARGS__, NULL })

/* A client, whose frames are written by hand, and a real server behind the filter. */
static struct bench {
	struct http_filter filter;
	nghttp2_hd_deflater *client;
	nghttp2_session *server;
	struct bh_buf sent, heard;
	size_t largest_output;
	struct bh_err err;
} bench;

static int only_good(struct http_filter *filter, const char *name, struct bh_err *err)
{
	return bh_streq(name, "good.test") ? 0 : bh_refuse(err, EPERM, "no %s", name ?: "address");
}

static int hear_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
		      size_t name_size, const uint8_t *value, size_t size, uint8_t flags,
		      void *unused)
{
	if (name[0] != ':' || bh_streq((char *)name, ":status"))
		bh_buf_printf(&bench.heard, "%d %s=%.8s;", frame->hd.stream_id, name, value);
	return 0;
}

static int hear_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
		     size_t size, void *unused)
{
	bh_buf_append(&bench.heard, data, size);
	return 0;
}

static nghttp2_session *new_session(typeof(nghttp2_session_server_new) *create)
{
	nghttp2_session_callbacks *callbacks;
	nghttp2_session *session;

	nghttp2_session_callbacks_new(&callbacks);
	nghttp2_session_callbacks_set_on_header_callback(callbacks, hear_field);
	nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, hear_data);
	create(&session, callbacks, NULL);
	nghttp2_session_callbacks_del(callbacks);
	return session;
}

static void put_frame(uint8_t type, uint8_t flags, uint8_t stream, const void *payload, size_t size)
{
	const uint8_t header[] = { size >> 16, size >> 8, size, type, flags, 0, 0, 0, stream };

	bh_buf_append(&bench.sent, header, sizeof(header));
	bh_buf_append(&bench.sent, payload, size);
}

static size_t make_list(const char **fields, nghttp2_nv list[static 32])
{
	size_t count = 0;

	for (; *fields; fields += 2)
		list[count++] = (nghttp2_nv){ (uint8_t *)fields[0], (uint8_t *)fields[1],
					      strlen(fields[0]), strlen(fields[1]) };
	return count;
}

/* Sends the block's first byte with padding and a priority, and the rest as a continuation. */
static void put_fields(uint8_t stream, uint8_t flags, const char **fields)
{
	static uint8_t block[2 * HTTP_HEAD_SIZE_MAX];
	nghttp2_nv list[32];
	ssize_t size = nghttp2_hd_deflate_hd(bench.client, block, sizeof(block), list,
					     make_list(fields, list));

	put_frame(NGHTTP2_HEADERS, flags | NGHTTP2_FLAG_PADDED | NGHTTP2_FLAG_PRIORITY, stream,
		  (uint8_t[]){ 1, 0, 0, 0, 0, 16, block[0], 0 }, 8);
	put_frame(NGHTTP2_CONTINUATION, NGHTTP2_FLAG_END_HEADERS, stream, block + 1, size - 1);
}

static int end(void **unused)
{
	http_filter_free(&bench.filter);
	if (bench.client)
		nghttp2_hd_deflate_del(bench.client);
	nghttp2_session_del(bench.server);
	bh_buf_free(&bench.sent);
	bh_buf_free(&bench.heard);
	bench = (struct bench){ 0 };
	return 0;
}

static void begin(bool with_secret)
{
	static const struct http_field secret = { "X-Key", "real" };

	end(NULL);
	bench.filter = (struct http_filter){ only_good, &secret, with_secret, !with_secret };
	if (with_secret)
		http_filter_expect_version_2(&bench.filter);
	nghttp2_hd_deflate_new(&bench.client, 4096);
	bench.server = new_session(nghttp2_session_server_new);
	bh_buf_printf(&bench.sent, NGHTTP2_CLIENT_MAGIC);
	put_frame(NGHTTP2_SETTINGS, 0, 0, "", 0);
}

static void serve(struct bh_buf *out)
{
	bench.largest_output = bh_max(bench.largest_output, out->size);
	if (out->size)
		assert_int_equal(nghttp2_session_mem_recv(bench.server, out->data, out->size),
				 out->size);
	bh_buf_free(out);
}

/* Feeds what was sent in pieces. Returns the refusal, or else what the server heard. */
static const char *deliver(size_t step)
{
	struct bh_buf out = { 0 };
	int result = 0;

	for (size_t at = 0; at < bench.sent.size && result == 0; at += step) {
		result = http_filter_feed(&bench.filter, bench.sent.data + at,
					  bh_min(step, bench.sent.size - at), &out, &bench.err);
		for (serve(&out); bench.filter.backlog.size && result == 0; serve(&out))
			result = http_filter_resume(&bench.filter, &out, &bench.err);
	}
	return result < 0 ? bench.err.text : bh_buf_text(&bench.heard);
}

static void each_request_gets_the_secret_and_no_trailer_does(void **unused)
{
	for (size_t step = 1; step < 1000; step *= 7) {
		begin(true);
		put_fields(1, 0, FIELDS(REQUEST("POST", "good.test"), "x-key", "fake", "a", "b"));
		put_fields(3, NGHTTP2_FLAG_END_STREAM,
			   FIELDS(REQUEST("GET", "good.test:443"), "a", "b"));
		put_frame(NGHTTP2_DATA, 0, 1, "body;", 5);
		put_fields(1, NGHTTP2_FLAG_END_STREAM, FIELDS("sum", "1", "x-key", "fake"));
		assert_string_equal(deliver(step),
				    "1 a=b;1 x-key=real;3 a=b;3 x-key=real;body;1 sum=1;");
		assert_false(http_filter_holds_bytes(&bench.filter));
	}
}

static void every_request_is_checked(void **unused)
{
	const struct {
		const char **fields, *why;
	} cases[] = {
		{ FIELDS(REQUEST("GET", "bad.test")), "no bad.test" },
		{ FIELDS(REQUEST("GET", "good.test"), "host", "bad.test"), "no bad.test" },
		{ FIELDS(":method", "GET", ":scheme", "http", ":path", "/"), "no address" },
		{ FIELDS(REQUEST("GET", "good.test"), ":authority", "bad.test"),
		  "malformed field" },
		{ FIELDS(REQUEST("GET", "good.test"), "Host", "bad.test"), "malformed field" },
		{ FIELDS(REQUEST("GET", "good.test"), "a", "b\r\nHost: bad.test"),
		  "malformed field" },
		{ FIELDS(REQUEST("GET", "good.test"), "transfer-encoding", "chunked"),
		  "ambiguous" },
		{ FIELDS(REQUEST("GET", "good.test@bad.test")), "malformed host" },
		{ FIELDS(":method", "GET", ":scheme", "http", ":path", "http://bad.test/"),
		  "target" },
		{ FIELDS(":method", "CONNECT", ":authority", "good.test:22"), "tunnel" },
		{ FIELDS(REQUEST("CONNECT", "good.test"), ":protocol", "connect-udp"), "tunnel" },
	};

	for (size_t i = 0; i < 2 * bh_countof(cases); i++) {
		begin(i % 2);
		put_fields(1, 0, FIELDS(REQUEST("GET", "good.test")));
		put_fields(3, 0, cases[i / 2].fields);
		assert_contains(deliver(SIZE_MAX / 2), cases[i / 2].why);
		assert_int_equal(nghttp2_session_get_last_proc_stream_id(bench.server), 1);
	}
	begin(true);
	put_fields(1, 0, FIELDS(REQUEST("CONNECT", "good.test"), ":protocol", "websocket"));
	put_fields(3, 0, FIELDS(REQUEST("TRACE", "good.test")));
	assert_contains(deliver(1), "TRACE");
	begin(false);
	put_fields(3, 0, FIELDS(REQUEST("GET", "good.test")));
	put_fields(1, 0, FIELDS(REQUEST("GET", "bad.test")));
	assert_contains(deliver(1), "used before");
}

static void compressed_heads_are_expanded_a_few_at_a_time(void **unused)
{
	bh_auto(bh_freep) char *large = bh_format("%02500d", 1);
	bh_auto(bh_freep) char *huge = bh_format("%070000d", 1);

	begin(false);
	for (uint8_t stream = 1; stream < 100; stream += 2)
		put_fields(stream, 0,
			   FIELDS(REQUEST("GET", "good.test"), "a", large, "a", large, "a", large,
				  "a", large, "a", large, "a", large, "a", large, "a", large, "a",
				  large, "a", large, "a", large, "a", large, "z", "end"));
	assert_contains(deliver(SIZE_MAX / 2), "99 z=end");
	assert_in_range(bench.largest_output, 1, 2 * HTTP_HEAD_SIZE_MAX);
	begin(false);
	put_fields(1, 0, FIELDS(REQUEST("GET", "good.test"), "a", huge));
	assert_contains(deliver(4096), "the HTTP request has");
}

static void a_refusal_is_a_response_between_the_servers_frames(void **unused)
{
	nghttp2_session *client = new_session(nghttp2_session_client_new);
	bh_auto(bh_buf_free) struct bh_buf answer = { 0 };
	const uint8_t *bytes;
	nghttp2_nv list[32];

	begin(false);
	bh_buf_free(&bench.sent);
	nghttp2_submit_settings(client, 0, NULL, 0);
	nghttp2_submit_request(client, NULL, list,
			       make_list(FIELDS(REQUEST("GET", "bad.test")), list), NULL, NULL);
	for (ssize_t size; (size = nghttp2_session_mem_send(client, &bytes)) > 0;)
		bh_buf_append(&bench.sent, bytes, size);
	http_filter_answer(&bench.filter, 403, deliver(1), &answer);
	nghttp2_session_mem_recv(client, answer.data, answer.size);
	nghttp2_session_del(client);
	assert_string_equal(bh_buf_text(&bench.heard), "1 :status=403;bulkhead: no bad.test\n");

	bh_buf_free(&answer);
	http_filter_observe(&bench.filter, "\0\0\6\4\0\0\0\0\0\0", 10, &bench.err);
	http_filter_answer(&bench.filter, 403, "", &answer);
	assert_int_equal(answer.size, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_request_gets_the_secret_and_no_trailer_does),
		cmocka_unit_test(every_request_is_checked),
		cmocka_unit_test(compressed_heads_are_expanded_a_few_at_a_time),
		cmocka_unit_test(a_refusal_is_a_response_between_the_servers_frames),
	};

	return cmocka_run_group_tests(tests, NULL, end);
}
