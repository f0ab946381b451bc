#include "dns.h"
#include "unit.h"

#define HEADER "\x12\x34\1\0\0\1\0\0\0\0\0\0"
#define TYPE_A "\0\1\0\1"
#define QUESTION "\3Www\4TEST\0" TYPE_A
#define parse(bytes, query) dns_query_parse(bytes, sizeof(bytes) - 1, query)

static void names_are_compared_in_one_form(void **unused)
{
	static const char *const bad[] = { "", ".", "a..b", ".a", "a b", "a/b", "a..", "\xc3\xa9" };
	char name[BH_HOSTNAME_SIZE], text[300];

	assert_true(bh_hostname_parse("_A-1.Test.", 10, name));
	assert_string_equal(name, "_a-1.test");
	for (size_t i = 0; i < bh_countof(bad); i++)
		assert_false(bh_hostname_parse(bad[i], strlen(bad[i]), name));
	memset(text, 'a', sizeof(text));
	assert_true(bh_hostname_parse(text, 63, name));
	assert_false(bh_hostname_parse(text, 64, name));
	for (size_t i = 50; i < sizeof(text); i += 50)
		text[i] = '.';
	assert_true(bh_hostname_parse(text, 253, name));
	assert_false(bh_hostname_parse(text, 254, name));
}

static void an_answer_repeats_the_question_and_has_the_family_asked_for(void **unused)
{
	static const char expected[] = "\x12\x34\x81\x80\0\1\0\1\0\0\0\0" QUESTION "\xc0\x0c" TYPE_A
				       "\0\0\0\x1e\0\4\xc0\0\2\1";
	struct net_endpoint addresses[] = { { in6addr_loopback },
					    net_endpoint_ipv4(0xc0000201, 0) };
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct dns_query query;

	assert_int_equal(parse(HEADER QUESTION, &query), ns_r_noerror);
	assert_string_equal(query.name, "www.test");
	dns_answer_write(&query, ns_r_noerror, addresses, 2, &out);
	assert_int_equal(out.size, sizeof(expected) - 1);
	assert_memory_equal(out.data, expected, out.size);
}

static void an_answer_fits_in_a_plain_datagram(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct net_endpoint addresses[100];
	struct dns_query query;

	for (size_t i = 0; i < bh_countof(addresses); i++)
		addresses[i] = net_endpoint_ipv4(0xc0000200 + i, 0);
	parse(HEADER QUESTION, &query);
	dns_answer_write(&query, ns_r_noerror, addresses, bh_countof(addresses), &out);
	assert_in_range(out.size, NS_PACKETSZ - 15, NS_PACKETSZ);
	assert_int_equal(out.data[7], 30);
}

static void a_label_cannot_pass_for_two(void **unused)
{
	struct dns_query query;

	assert_int_equal(parse(HEADER "\x08www.test\0" TYPE_A, &query), ns_r_nxdomain);
	assert_int_equal(parse(HEADER "\4x\0yz\4test\0" TYPE_A, &query), ns_r_nxdomain);
}

static void malformed_queries_get_an_error_or_nothing(void **unused)
{
	struct dns_query query;

	assert_int_equal(parse("\x12\x34\1\0", &query), -1);
	assert_int_equal(parse("\x12\x34\x81\0\0\1\0\0\0\0\0\0" QUESTION, &query), -1);
	assert_int_equal(parse("\x12\x34\x28\0\0\1\0\0\0\0\0\0" QUESTION, &query), ns_r_notimpl);
	assert_int_equal(parse("\x12\x34\1\0\0\2\0\0\0\0\0\0" QUESTION, &query), ns_r_formerr);
	assert_int_equal(parse(HEADER "\xc0\x0c" TYPE_A, &query), ns_r_formerr);
	assert_int_equal(parse(HEADER "\3ww", &query), ns_r_formerr);
}

static void only_a_well_known_service_counts_as_its_host(void **unused)
{
	assert_string_equal(
		dns_host_of(&(struct dns_query){ 0, ns_t_srv, "_mongodb._tcp.db.test" }),
		"db.test");
	assert_string_equal(dns_host_of(&(struct dns_query){ 0, ns_t_srv, "_data._tcp.db.test" }),
			    "_data._tcp.db.test");
	assert_string_equal(dns_host_of(&(struct dns_query){ 0, ns_t_a, "_dmarc.db.test" }),
			    "_dmarc.db.test");
}

#define TEXT_RECORD "\xc0\x0c\0\x10\0\1\0\0\0\x3c\0\3\2hi"

static void relays(const char *response, size_t size, size_t size_max, const char *expected,
		   size_t expected_size)
{
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct dns_query query;

	parse(HEADER QUESTION, &query);
	dns_answer_relay(&query, response, size, size_max, &out);
	assert_int_equal(out.size, expected_size - 1);
	assert_memory_equal(out.data, expected, out.size);
}

static void only_whole_answer_records_are_relayed(void **unused)
{
	static const char response[] =
		"id\x85\x80\0\1\0\1\0\0\0\1\3www\4test\0" TYPE_A TEXT_RECORD TEXT_RECORD;
	static const char whole[] = "\x12\x34\x81\x80\0\1\0\1\0\0\0\0" QUESTION TEXT_RECORD;
	static const char truncated[] = "\x12\x34\x83\x80\0\1\0\0\0\0\0\0" QUESTION;
	static const char failed[] = "\x12\x34\x81\x82\0\1\0\0\0\0\0\0" QUESTION;

	relays(response, sizeof(response), sizeof(whole) - 1, whole, sizeof(whole));
	relays(response, sizeof(response), sizeof(whole) - 2, truncated, sizeof(truncated));
	relays(response, sizeof(whole) - 2, NS_PACKETSZ, failed, sizeof(failed));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_are_compared_in_one_form),
		cmocka_unit_test(an_answer_repeats_the_question_and_has_the_family_asked_for),
		cmocka_unit_test(an_answer_fits_in_a_plain_datagram),
		cmocka_unit_test(a_label_cannot_pass_for_two),
		cmocka_unit_test(malformed_queries_get_an_error_or_nothing),
		cmocka_unit_test(only_a_well_known_service_counts_as_its_host),
		cmocka_unit_test(only_whole_answer_records_are_relayed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
