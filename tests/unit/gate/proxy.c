#include "proxy.h"
#include "unit.h"

static struct proxies proxies;

static void set(const char *http, const char *https, const char *exceptions)
{
	proxies_free(&proxies);
	proxies_parse(&(Gate__Proxies){ .http = (char *)http, (char *)https, (char *)exceptions },
		      &proxies);
}

/* Returns the host of the chosen proxy, or "direct". */
static const char *way_to(const char *name, const char *address_text, uint16_t port)
{
	const struct proxy *proxy;
	union {
		struct policy_address parsed;
		struct in6_addr plain;
	} address;

	assert_true(!address_text || policy_address_parse(address_text, &address.parsed));
	proxy = proxies_choose(&proxies, name, address_text ? &address.plain : NULL, port);
	return proxy ? proxy->host : "direct";
}

static void a_url_gives_the_host_the_port_and_the_credentials(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf request = { 0 };

	set("[2001:db8::1]:8080", "HTTP://me:p%40ss@word@Proxy.test:3128/ \r", NULL);
	assert_string_equal(proxies.http.host, "2001:db8::1");
	assert_null(proxies.http.authorization);
	assert_string_equal(proxies.https.host, "proxy.test");
	assert_int_equal(proxies.https.port, 3128);
	proxy_write_connect(&proxies.https, "a.test:443", &request);
	assert_string_equal(bh_buf_text(&request),
			    "CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n"
			    "Proxy-Authorization: Basic bWU6cEBzc0B3b3Jk\r\n\r\n");
	set("http://me:password", "socks5://proxy.test:1080", NULL);
	assert_contains(proxies.http.problem, "http://HOST:PORT");
	assert_string_equal(proxies.http.host, "");
	assert_contains(proxies.https.problem, "only an http:// proxy");
}

static void the_port_chooses_the_variable(void **unused)
{
	set("plain.test", "secure.test", "");
	assert_string_equal(way_to("a.test", "192.0.2.1", 80), "plain.test");
	assert_string_equal(way_to("", "192.0.2.1", 22), "secure.test");
	set("", "secure.test", NULL);
	assert_string_equal(way_to("a.test", "192.0.2.1", 80), "direct");
	assert_string_equal(way_to("a.test", NULL, 80), "secure.test");
	set(NULL, NULL, NULL);
	assert_false(proxies_cover(&proxies, "a.test"));
}

static void exceptions_and_this_machine_are_reached_directly(void **unused)
{
	set(NULL, "p.test", "a.test, .B.test,*.c.test d.test:8443,<local>,10.0.0.0/8\r");
	assert_false(proxies_cover(&proxies, "a.test"));
	assert_false(proxies_cover(&proxies, "x.a.test"));
	assert_false(proxies_cover(&proxies, "x.b.test"));
	assert_false(proxies_cover(&proxies, "x.c.test"));
	assert_false(proxies_cover(&proxies, "localhost"));
	assert_true(proxies_cover(&proxies, "xa.test"));
	assert_true(proxies_cover(&proxies, "d.test"));
	assert_string_equal(way_to("d.test", "192.0.2.1", 8443), "direct");
	assert_string_equal(way_to("e.test", "10.1.2.3", 443), "direct");
	assert_string_equal(way_to("e.test", "127.0.0.9", 443), "direct");
	assert_string_equal(way_to("", "0.0.0.0", 443), "direct");
	assert_string_equal(way_to("", "fe80::1", 443), "direct");
	set(NULL, "p.test", "*");
	assert_string_equal(way_to("", "192.0.2.1", 443), "direct");
	set(NULL, NULL, NULL);
}

static int read_answer(const char *text, struct bh_err *err)
{
	return proxy_read_answer(&(struct bh_buf){ (uint8_t *)text, strlen(text) }, err);
}

static void only_a_whole_success_opens_a_tunnel(void **unused)
{
	struct bh_err err;

	assert_int_equal(read_answer("HTTP/1.0 200 OK\r\nA: b\r\n\r\n", &err), 0);
	assert_int_equal(read_answer("HTTP/1.1 200 OK\r\n", &err), -EAGAIN);
	assert_int_equal(read_answer("SSH-2.0-x", &err), -EPROTO);
	assert_int_equal(read_answer("HTTP/1.1 403 Not here\r\n\r\n", &err), -EACCES);
	assert_string_equal(err.text, "it answered 403 Not here");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_url_gives_the_host_the_port_and_the_credentials),
		cmocka_unit_test(the_port_chooses_the_variable),
		cmocka_unit_test(exceptions_and_this_machine_are_reached_directly),
		cmocka_unit_test(only_a_whole_success_opens_a_tunnel),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
