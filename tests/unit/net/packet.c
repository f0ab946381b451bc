#include "net/packet.h"
#include "unit.h"

/* From 192.0.2.1:1000 to 192.0.2.2:80, with sequence number 0xffffffff. */
#define IPV4_SYN                                               \
	"\x45\0\0\x28\0\0\x40\0\x40\6\0\0\xc0\0\2\1\xc0\0\2\2" \
	"\x03\xe8\0\x50\xff\xff\xff\xff\0\0\0\0\x50\2\xff\xff\0\0\0\0"

static unsigned sum(unsigned total, const uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < size; i += 2)
		total += bytes[i] << 8 | (i + 1 < size ? bytes[i + 1] : 0);
	return total;
}

static void a_reset_answers_its_syn(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	char text[NET_ENDPOINT_TEXT_SIZE];
	struct net_packet syn, reset;

	assert_true(net_packet_parse(IPV4_SYN "ignored", 47, &syn));
	net_packet_write_reset(&syn, &out);
	assert_true(net_packet_parse(out.data, out.size, &reset));
	assert_string_equal(net_endpoint_text(&reset.from, text), "192.0.2.2:80");
	assert_string_equal(net_endpoint_text(&reset.to, text), "192.0.2.1:1000");
	assert_memory_equal(reset.segment + 8, "\0\0\0\0\x50\x14", 6);
	assert_int_equal(sum(IPPROTO_TCP + 20, out.data + 12, 28) % 0xffff, 0);
}

static void a_reply_of_odd_length_has_a_right_checksum(void **unused)
{
	struct net_packet reply,
		query = { IPPROTO_UDP, { in6addr_loopback, 1000 }, { in6addr_any, 53 } };
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	char text[NET_ENDPOINT_TEXT_SIZE];

	net_packet_write_reply(&query, "abc", 3, &out);
	assert_true(net_packet_parse(out.data, out.size, &reply));
	assert_string_equal(net_endpoint_text(&reply.to, text), "[::1]:1000");
	assert_int_equal(reply.segment_size, 11);
	assert_int_equal(sum(IPPROTO_UDP + 11, out.data + 8, 43) % 0xffff, 0);
}

static void short_and_fragmented_packets_are_not_parsed(void **unused)
{
	char bytes[] = IPV4_SYN;
	struct net_packet packet;

	for (size_t size = 0; size < 40; size++)
		assert_false(net_packet_parse(bytes, size, &packet));
	bytes[3] = 19;
	assert_false(net_packet_parse(bytes, 40, &packet));
	assert_false(net_packet_parse_tcp_head(bytes, 40, &packet));
	bytes[3] = 40;
	bytes[6] = 0x20;
	assert_false(net_packet_parse(bytes, 40, &packet));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_reset_answers_its_syn),
		cmocka_unit_test(a_reply_of_odd_length_has_a_right_checksum),
		cmocka_unit_test(short_and_fragmented_packets_are_not_parsed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
