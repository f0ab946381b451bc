#include <stdio.h>

#include "http.h"
#include "unit.h"

#define GET(host) "GET / HTTP/1.1\r\nHost: " host "\r\n\r\n"
#define POST(fields) "POST / HTTP/1.1\r\nHost: good.test\r\n" fields "\r\n"

static int only_good(struct http_filter *filter, const char *name, struct bh_err *err)
{
	return bh_streq(name, "good.test") ? 0 : bh_refuse(err, EPERM, "no %s", name ?: "address");
}

/* Feeds input whole and byte by byte, which must come to the same. why is NULL for a success. */
static void check_with(struct http_filter start, const char *input, const char *output,
		       const char *why)
{
	for (size_t step = strlen(input); step > 0; step = step > 1) {
		bh_auto(http_filter_free) struct http_filter filter = start;
		bh_auto(bh_buf_free) struct bh_buf out = { 0 };
		struct bh_err err = { 0 };
		int result = 0;

		filter.check_host = only_good;
		for (const char *next = input; *next && result == 0; next += step)
			result = http_filter_feed(&filter, next, step, &out, &err);
		assert_contains(err.text, why ?: "");
		assert_int_equal(result < 0, why != NULL);
		if (output)
			assert_string_equal(bh_buf_text(&out), output);
	}
}

static void passes(const char *input, const char *output)
{
	check_with((struct http_filter){ .sniff = true }, input, output ?: input, NULL);
}

static void refused(const char *input, const char *output, const char *why)
{
	check_with((struct http_filter){ .sniff = true }, input, output, why);
}

static void requests_for_an_allowed_host_pass_unchanged(void **unused)
{
	passes(GET("good.test") GET("GOOD.test.:8080"), NULL);
	passes("GET http://good.test:80/a?b HTTP/1.1\r\nHost: good.test\r\n\r\n", NULL);
}

static void every_request_on_a_connection_is_checked(void **unused)
{
	refused(GET("good.test") GET("bad.test"), GET("good.test"), "no bad.test");
	refused(POST("Content-Length: 2\r\n") "ab" GET("bad.test"), NULL, "no bad.test");
	refused(POST("Transfer-Encoding: chunked\r\n") "1\r\na\r\n0\r\n\r\n" GET("bad.test"), NULL,
		"no bad.test");
}

static void a_refused_first_request_never_gets_its_line_ended(void **unused)
{
	refused(GET("bad.test"), "GET / HTTP/1.1", "no bad.test");
	refused("\r\n\n" GET("bad.test"), "\r\n\nGET / HTTP/1.1", "no bad.test");
	refused("GET http://bad.test/ HTTP/1.1\r\nHost: good.test\r\n\r\n", NULL, "no bad.test");
}

static void an_address_is_not_a_name(void **unused)
{
	refused("GET / HTTP/1.0\r\n\r\n", "GET / HTTP/1.0", "no address");
	refused(GET("192.0.2.1:80"), NULL, "no address");
	refused(GET("[2001:db8::1]"), NULL, "no address");
}

static void a_body_is_not_read_as_a_request(void **unused)
{
	passes(POST("Content-Length: 34\r\n") GET("bad.test") GET("good.test"), NULL);
}

static void loose_syntax_is_written_anew(void **unused)
{
	passes("GET / HTTP/1.1\nHost:good.test \t\n\n", GET("good.test"));
	passes(POST("Transfer-Encoding: chunked\r\n") "00A;x=y\n0123456789\n0\nSum: 1\n\n",
	       POST("Transfer-Encoding: chunked\r\n") "a\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n");
}

static void what_servers_could_read_two_ways_is_refused(void **unused)
{
	static const char *const requests[] = {
		POST("Host: good.test\r\n"),
		POST("Upgrade: h2c\r\nUpgrade: websocket\r\n"),
		POST("Host : bad.test\r\n"),
		POST("A: b\r\n Host: bad.test\r\n"),
		POST("A: b\rHost: bad.test\r\n"),
		POST("Content-Length: 1\r\nContent-Length: 1\r\n"),
		POST("Content-Length: +1\r\n"),
		POST("Content-Length: 18446744073709551617\r\n"),
		POST("Content-Length: 1\r\nTransfer-Encoding: chunked\r\n"),
		POST("Transfer-Encoding: chunked, identity\r\n"),
		POST("Transfer-Encoding: chunked\r\n") "0x1\r\n",
		POST("Transfer-Encoding: chunked\r\n") "1\r\nab\r\n",
		GET("good.test:80@bad.test"),
		GET("good.test, bad.test"),
		GET(""),
		"GET http://good.test@bad.test/ HTTP/1.1\r\n",
		"GET HTTP://bad.test/ HTTP/1.1\r\n",
		"GET\t/\tHTTP/1.1\r\n",
		" GET / http/1.1\r\n",
		"GET / HTTP/1.1\rHost: bad.test\r\r",
		"GET /a b HTTP/1.1\r\n",
		"PRI * HTTP/2.0\r\nHost: bad.test\r\n",
	};

	for (size_t i = 0; i < bh_countof(requests); i++)
		refused(requests[i], NULL, "the HTTP request has");
	refused("CONNECT bad.test:443 HTTP/1.1\r\n", NULL, "tunnel");
}

static void a_head_has_a_limit(void **unused)
{
	static char request[HTTP_HEAD_SIZE_MAX + 100] = "GET /";

	memset(request + 5, 'a', sizeof(request) - 6);
	refused(request, NULL, "too long");
}

static void other_protocols_pass_without_waiting(void **unused)
{
	passes("ping", NULL);
	passes("SSH-2.0-OpenSSH_9.2 Debian\r\n" GET("bad.test"), NULL);
	passes("*1\r\n$4\r\nPING\r\n", NULL);
}

static void a_secret_replaces_the_clients_field(void **unused)
{
	struct http_filter filter = { .secrets = &(struct http_field){ "X-Key", "real" },
				      .secret_count = 1 };

	check_with(filter, POST("x-key: placeholder\r\n") POST(""),
		   POST("X-Key: real\r\n") POST("X-Key: real\r\n"), NULL);
	check_with(filter, "GET / HTTP/1.0\r\n\r\n", "", "no Host field");
	check_with(filter, "TRACE / HTTP/1.1\r\n", "", "TRACE");
	check_with(filter, "ping\r\n", "", "first line");
}

static int after_upgrade(const char *protocol, const char *response)
{
	bh_auto(http_filter_free) struct http_filter filter = { .check_host = only_good };
	bh_auto(bh_buf_free) struct bh_buf in = { 0 }, out = { 0 };
	struct bh_err err;

	bh_buf_printf(&in, POST("Upgrade: %s\r\n"), protocol);
	assert_int_equal(http_filter_feed(&filter, in.data, in.size, &out, &err), 0);
	for (; *response; response++)
		http_filter_observe(&filter, response, 1, &err);
	return http_filter_feed(&filter, "\x81\x01\n", 3, &out, &err);
}

static void only_the_server_can_switch_to_websocket(void **unused)
{
	assert_int_equal(after_upgrade("websocket", "HTTP/1.1 101 Switching Protocols\r\n"), 0);
	assert_int_equal(after_upgrade("websocket", "HTTP/1.1 200 OK\r\n\r\nHTTP/1.1 101 "),
			 -EBADMSG);
	assert_int_equal(after_upgrade("websocket", ""), -EBADMSG);
	assert_int_equal(after_upgrade("h2c", "HTTP/1.1 101 Switching Protocols\r\n"), -EBADMSG);
}

/*
 * Plays turns that start with '>' for the client and '<' for the server, up to a NULL. Returns the
 * first refusal, or else what the server got.
 */
static const char *play(struct http_filter filter, const char *const *turns)
{
	static char result[sizeof(struct bh_err)];
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct bh_err err;
	int status = 0;

	filter.check_host = filter.check_host ?: only_good;
	for (; *turns; turns++)
		for (const char *c = *turns + 1; *c && status == 0; c++)
			status = **turns == '>' ? http_filter_feed(&filter, c, 1, &out, &err)
						: http_filter_observe(&filter, c, 1, &err);
	snprintf(result, sizeof(result), "%s", status < 0 ? err.text : bh_buf_text(&out));
	http_filter_free(&filter);
	return result;
}

#define PLAY(filter, ...) play(filter, (const char *[]){ __VA_ARGS__, NULL })

static const struct http_filter sniffing = { .sniff = true };

static void protocols_that_resemble_http_pass_unchanged(void **unused)
{
	static const char *const streams[] = {
		"get /page/1\r\nset /page/2 0 0 0\r\n\r\nget /page/3\r\n",
		"SET /key value\r\n",
		"{\"msg\":\"uses HTTP/2\"}\n{\"host\":\"a\"}\n",
		"192.0.2.1 - - \"GET / HTTP/1.1\" 200\n",
		"002dgit-upload-pack /repo.git0014command=ls-refs\n",
		"OPTIONS rtsp://good.test/a RTSP/1.0\r\nCSeq: 1\r\n\r\n",
		"CONNECT {\"name\":\"an HTTP/2 bridge\"}\r\n",
		"EHLO client.test\r\nDATA\r\nHost: bad.test\r\n",
	};

	for (size_t i = 0; i < bh_countof(streams); i++)
		passes(streams[i], NULL);
	assert_string_equal(PLAY(sniffing, "<220 ready\r\n", ">CWD /pub\r\n"), "CWD /pub\r\n");
	assert_contains(
		PLAY(sniffing, ">get /a\r\n", "<END\r\n", ">set /a 0 0 34\r\n" GET("bad.test")),
		GET("bad.test"));
}

static void a_lax_server_hears_of_no_other_host(void **unused)
{
	refused("GET /\r\n", "GET /", "no address");
	refused("POST / HTTP/1.1 x\r\n", NULL, "no address");
	refused("get http://bad.test/\r\n", "get http://bad.test/", "no bad.test");
	refused("CONNECT bad.test:443 HTTP/1.1 x\r\n", NULL, "tunnel");
	refused("get /\r\n hOst :bad.test\r\n", "get /\r\n hOst :", "no bad.test");
	refused("\x1cGET / HTTP/1.1\r\n\r\nx" GET("good.test"), NULL, "no address");
	assert_contains(PLAY(sniffing, ">get /\r\n", "<HTTP/1.1 400 ", ">a"), "first line");
	assert_string_equal(PLAY(sniffing, ">get /\r\n\r\n", "<page", ">Host: bad.test\n"),
			    "no bad.test");
	assert_string_equal(PLAY(sniffing, "<hello", ">" GET("bad.test")), "no bad.test");
}

static int all_but_bad(struct http_filter *filter, const char *name, struct bh_err *err)
{
	return bh_streq(name, "bad.test") ? bh_refuse(err, EPERM, "no %s", name) : 0;
}

static void an_allowed_address_carries_even_a_log_of_requests(void **unused)
{
	static const char log[] = ">GET /a HTTP/1.1 200\n\nGET http://other.test/ HTTP/1.1\n";
	const struct http_filter filter = { all_but_bad, .sniff = true };

	assert_string_equal(PLAY(filter, log), log + 1);
	assert_string_equal(PLAY(filter, ">GET /\r\nHost: bad.test\r\n"), "no bad.test");
}

#define UPGRADE ">" POST("Upgrade: websocket\r\n")
#define AGREEMENT "HTTP/1.1 101 OK\r\n\r\n"
#define FRAME "\x81\x01\n"

static void a_websocket_may_follow_other_requests(void **unused)
{
	assert_contains(
		PLAY(sniffing, ">" GET("good.test") GET("good.test") GET("good.test"),
		     "<HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nab",
		     "<HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n",
		     "<HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n\n\r\n0\r\nA: b\r\n\r\n",
		     UPGRADE, "<" AGREEMENT, ">" FRAME),
		FRAME);
	assert_contains(PLAY(sniffing, ">" GET("good.test"), UPGRADE,
			     "<HTTP/1.1 200 OK\r\nContent-Length: 19\r\n\r\n" AGREEMENT, ">" FRAME),
			"control character");
	assert_contains(PLAY(sniffing, ">HEAD / HTTP/1.1\r\nHost: good.test\r\n\r\n", UPGRADE,
			     "<HTTP/1.1 200 OK\r\nContent-Length: 19\r\n\r\n" AGREEMENT, ">" FRAME),
			"control character");
}

static void no_secret_follows_an_upgrade_until_it_is_declined(void **unused)
{
	static const char upgrade[] = ">" POST("Upgrade: tcp\r\n"), next[] = ">" GET("good.test");
	const struct http_filter filter = { .secrets = &(struct http_field){ "X-Key", "real" },
					    .secret_count = 1 };

	assert_contains(PLAY(filter, upgrade, next), "not declined");
	assert_contains(PLAY(filter, upgrade, "<" AGREEMENT, next), "not declined");
	assert_contains(PLAY(filter, upgrade, "<HTTP/1.1 204 Done\r\n\r\n", next),
			"GET / HTTP/1.1\r\nHost: good.test\r\nX-Key: real\r\n");
}

static void a_proxy_gets_our_url_and_keeps_its_own_pages(void **unused)
{
	const struct http_filter filter = {
		.secrets = &(struct http_field){ "Proxy-Authorization", "real" },
		.secret_count = 1,
		.origin = "http://origin.test",
	};

	assert_string_equal(
		PLAY(filter, ">GET https://good.test:25/a HTTP/1.1\r\nHost: good.test\r\n\r\n"),
		"GET http://origin.test/a HTTP/1.1\r\nHost: good.test\r\nProxy-Authorization: real\r\n\r\n");
	assert_string_equal(PLAY(filter, ">" GET("good.test"), "<HTTP/1.1 407 Who\r\n"),
			    "it answered 407 Who");
	assert_string_equal(PLAY(filter,
				 ">HEAD / HTTP/1.1\r\nHost: good.test\r\n\r\n" GET("good.test"),
				 "<HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n",
				 "<HTTP/1.1 403 No\r\nX-Squid-Error: ERR_ACCESS_DENIED 0\r\n"),
			    "it answered 403, ERR_ACCESS_DENIED 0");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(requests_for_an_allowed_host_pass_unchanged),
		cmocka_unit_test(every_request_on_a_connection_is_checked),
		cmocka_unit_test(a_refused_first_request_never_gets_its_line_ended),
		cmocka_unit_test(an_address_is_not_a_name),
		cmocka_unit_test(a_body_is_not_read_as_a_request),
		cmocka_unit_test(loose_syntax_is_written_anew),
		cmocka_unit_test(what_servers_could_read_two_ways_is_refused),
		cmocka_unit_test(a_head_has_a_limit),
		cmocka_unit_test(other_protocols_pass_without_waiting),
		cmocka_unit_test(a_secret_replaces_the_clients_field),
		cmocka_unit_test(only_the_server_can_switch_to_websocket),
		cmocka_unit_test(protocols_that_resemble_http_pass_unchanged),
		cmocka_unit_test(a_lax_server_hears_of_no_other_host),
		cmocka_unit_test(an_allowed_address_carries_even_a_log_of_requests),
		cmocka_unit_test(a_websocket_may_follow_other_requests),
		cmocka_unit_test(no_secret_follows_an_upgrade_until_it_is_declined),
		cmocka_unit_test(a_proxy_gets_our_url_and_keeps_its_own_pages),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
