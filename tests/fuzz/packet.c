/* What is written for a packet must be what its receiver, decoding by the RFCs, would accept. */
#include <assert.h>

#include "fuzz.h"
#include "net/packet.h"

#define TCP_RST_ACK 0x14
#define ICMP_HEADER_SIZE 8

/* An IP packet, as views of its bytes. */
struct view {
	bool ipv6;
	uint8_t protocol;
	const uint8_t *from, *to, *segment;
	size_t address_size, segment_size;
};

static uint32_t number_at(const uint8_t *bytes, size_t size)
{
	uint32_t number = 0;

	while (size--)
		number = number << 8 | *bytes++;
	return number;
}

static struct view decode(const uint8_t *ip)
{
	if (ip[0] >> 4 == 6)
		return (struct view){
			true, ip[6], ip + 8, ip + 24, ip + 40, 16, number_at(ip + 4, 2)
		};
	assert(ip[0] == 0x45 &&
	       (number_at(ip + 6, 2) & 0x3fff) == 0); /* no option, and no fragment */
	return (struct view){
		false, ip[9], ip + 12, ip + 16, ip + 20, 4, number_at(ip + 2, 2) - 20
	};
}

/* RFC 1071: a checksum is right if the 16-bit words add up to a multiple of 0xffff. */
static uint64_t sum(const uint8_t *bytes, size_t size)
{
	uint64_t total = size % 2 ? bytes[size - 1] << 8 : 0;

	for (size_t at = 0; at + 1 < size; at += 2)
		total += number_at(bytes + at, 2);
	return total;
}

/* Checks the lengths and checksums of a packet that we wrote. */
static struct view receive(const uint8_t *data, size_t size)
{
	struct view packet = decode(data);
	uint64_t total = sum(packet.segment, packet.segment_size);

	assert(packet.segment + packet.segment_size == data + size);
	assert(packet.ipv6 || sum(data, 20) % 0xffff == 0);
	if (packet.protocol != IPPROTO_ICMP)
		total += sum(packet.from, 2 * packet.address_size) + packet.protocol +
			 packet.segment_size;
	assert(total % 0xffff == 0);
	assert(packet.protocol != IPPROTO_UDP || number_at(packet.segment + 6, 2) != 0);
	return packet;
}

static void check_copy(struct view copy, struct view sent)
{
	size_t checksum = sent.protocol == IPPROTO_TCP ? 16 : sent.protocol == IPPROTO_UDP ? 6 : 2;
	size_t rest = checksum + 2;

	assert(copy.ipv6 == sent.ipv6 && copy.protocol == sent.protocol);
	assert(memcmp(copy.from, sent.from, 2 * sent.address_size) == 0);
	assert(copy.segment_size == sent.segment_size);
	assert(memcmp(copy.segment, sent.segment, checksum) == 0);
	assert(memcmp(copy.segment + rest, sent.segment + rest, sent.segment_size - rest) == 0);
}

/* Decodes an answer, which must go back to the sender. */
static struct view read_answer(const struct bh_buf *out, struct view sent, uint8_t protocol)
{
	struct view answer = receive(out->data, out->size);

	assert(answer.ipv6 == sent.ipv6 && answer.protocol == protocol);
	assert(memcmp(answer.from, sent.to, sent.address_size) == 0);
	assert(memcmp(answer.to, sent.from, sent.address_size) == 0);
	if (protocol == sent.protocol)
		assert(memcmp(answer.segment, sent.segment + 2, 2) == 0 &&
		       memcmp(answer.segment + 2, sent.segment, 2) == 0);
	return answer;
}

static void check_reset(const struct net_packet *packet, struct view sent)
{
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct view reset;

	net_packet_write_reset(packet, &out);
	reset = read_answer(&out, sent, IPPROTO_TCP);
	assert((reset.segment[12] >> 4) * 4U == reset.segment_size &&
	       reset.segment[13] == TCP_RST_ACK);
	assert(number_at(reset.segment + 8, 4) == number_at(sent.segment + 4, 4) + 1);
}

static void check_port_unreachable(const struct net_packet *packet, struct view sent)
{
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct view error;

	net_packet_write_unreachable(packet, ECONNREFUSED, &out);
	error = read_answer(&out, sent, sent.ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP);
	assert(number_at(error.segment, 2) == (sent.ipv6 ? 0x0104 : 0x0303)); /* type and code */
	check_copy(receive(error.segment + ICMP_HEADER_SIZE, error.segment_size - ICMP_HEADER_SIZE),
		   sent);
}

static void check_reply(const struct net_packet *packet, struct view sent)
{
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct view reply;

	net_packet_write_reply(packet, sent.segment, sent.segment_size, &out);
	reply = read_answer(&out, sent, IPPROTO_UDP);
	assert(number_at(reply.segment + 4, 2) == reply.segment_size);
	assert(reply.segment_size == 8 + sent.segment_size);
	assert(memcmp(reply.segment + 8, sent.segment, sent.segment_size) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_buf_free) struct bh_buf copy = { 0 };
	struct net_packet packet, head;
	struct view sent;

	if (!net_packet_parse(data, size, &packet))
		return 0;
	sent = decode(data);
	if (net_is_icmp(packet.protocol)) { /* it has no ports, and is only copied */
		net_packet_write(&packet, &copy);
		check_copy(receive(copy.data, copy.size), sent);
		return 0;
	}
	assert(packet.from.port == number_at(sent.segment, 2));
	assert(packet.to.port == number_at(sent.segment + 2, 2));
	assert(net_packet_parse_tcp_head(data, size, &head) == (sent.protocol == IPPROTO_TCP));
	net_packet_write(&packet, &copy);
	check_copy(receive(copy.data, copy.size), sent);
	if (sent.protocol == IPPROTO_TCP) {
		check_reset(&packet, sent);
	} else {
		check_port_unreachable(&packet, sent);
		check_reply(&packet, sent);
	}
	return 0;
}
