#include "unit.h"

#include "net/publication.h"

static void assert_parses(const char *text, const char *host, uint16_t guest_port)
{
	char shown[NET_ENDPOINT_TEXT_SIZE];
	struct net_publication parsed;
	struct bh_err err;

	assert_int_equal(net_publication_parse(text, &parsed, &err), 0);
	assert_string_equal(net_endpoint_text(&parsed.host, shown), host);
	assert_int_equal(parsed.guest_port, guest_port);
}

static void a_port_is_published_on_loopback_unless_an_address_is_given(void **unused)
{
	assert_parses("80", "127.0.0.1:80", 80);
	assert_parses("8080:80", "127.0.0.1:8080", 80);
	assert_parses("0.0.0.0:8080:80", "0.0.0.0:8080", 80);
	assert_parses("[::1]:8080:80", "[::1]:8080", 80);
}

static void other_forms_are_refused(void **unused)
{
	static const char *const bad[] = { "",	     "0",	   "65536",  ":80",
					   "80:",    "-1",	   "80/udp", "::1:1:2",
					   ":80:80", "0.0.0.0:80", "[:1:2" };
	struct net_publication parsed;
	struct bh_err err;

	for (size_t i = 0; i < bh_countof(bad); i++)
		assert_int_equal(net_publication_parse(bad[i], &parsed, &err), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_port_is_published_on_loopback_unless_an_address_is_given),
		cmocka_unit_test(other_forms_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
