#include "net/packet.h"

#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#define HOP_LIMIT 64

static bool parse_ipv4(struct bh_reader *r, struct net_packet *out)
{
	struct iphdr ip;

	bh_read(r, &ip, sizeof(ip));
	out->protocol = ip.protocol;
	out->from = net_endpoint_make(AF_INET, &ip.saddr, 0);
	out->to = net_endpoint_make(AF_INET, &ip.daddr, 0);
	out->segment_size = ntohs(ip.tot_len) - sizeof(ip);
	return ip.version == 4 && ip.ihl * sizeof(uint32_t) == sizeof(ip) &&
	       ntohs(ip.tot_len) >= sizeof(ip) && !(ntohs(ip.frag_off) & (IP_MF | IP_OFFMASK));
}

static bool parse_ipv6(struct bh_reader *r, struct net_packet *out)
{
	struct ip6_hdr ip;

	bh_read(r, &ip, sizeof(ip));
	out->protocol = ip.ip6_nxt;
	out->from = net_endpoint_make(AF_INET6, &ip.ip6_src, 0);
	out->to = net_endpoint_make(AF_INET6, &ip.ip6_dst, 0);
	out->segment_size = ntohs(ip.ip6_plen);
	return !IN6_IS_ADDR_V4MAPPED(&ip.ip6_src) && !IN6_IS_ADDR_V4MAPPED(&ip.ip6_dst);
}

/* Parses a packet. With head_only, the segment may be cut short after a TCP header. */
static bool parse(const void *data, size_t size, bool head_only, struct net_packet *out)
{
	struct bh_reader r = { data, size };
	bool is_ipv6 = size > 0 && r.next[0] >> 4 == 6;

	if (!(is_ipv6 ? parse_ipv6 : parse_ipv4)(&r, out))
		return false;
	size = head_only ? sizeof(struct tcphdr) : out->segment_size;
	out->segment = bh_read_view(&r, size);
	if (r.overrun)
		return false;
	r = (struct bh_reader){ out->segment, size };
	if (net_is_icmp(out->protocol))
		return out->segment_size >= sizeof(struct icmphdr);
	out->from.port = bh_read_be16(&r);
	out->to.port = bh_read_be16(&r);
	if (out->protocol == IPPROTO_TCP)
		return out->segment_size >= sizeof(struct tcphdr);
	return out->protocol == IPPROTO_UDP && out->segment_size >= sizeof(struct udphdr);
}

bool net_packet_parse(const void *data, size_t size, struct net_packet *out)
{
	return parse(data, size, false, out);
}

bool net_packet_parse_tcp_head(const void *data, size_t size, struct net_packet *out)
{
	return parse(data, size, true, out) && out->protocol == IPPROTO_TCP;
}

static uint32_t add_words(uint32_t sum, const uint8_t *data, size_t size)
{
	for (size_t i = 0; i < size; i++)
		sum += i % 2 ? data[i] : data[i] << 8;
	return sum;
}

static uint32_t fold(uint32_t sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return sum;
}

static size_t checksum_offset(uint8_t protocol)
{
	if (protocol == IPPROTO_TCP)
		return offsetof(struct tcphdr, check);
	return protocol == IPPROTO_UDP ? offsetof(struct udphdr, check)
				       : offsetof(struct icmphdr, checksum);
}

/*
 * Sets a segment's checksum, by RFC 1071. The marker of a mapped address is 0xffff, which adds
 * nothing.
 */
static void set_checksum(const struct net_packet *packet, uint8_t *segment)
{
	uint8_t *field = segment + checksum_offset(packet->protocol);
	uint32_t sum;

	field[0] = field[1] = 0;
	sum = add_words(0, segment, packet->segment_size);
	if (packet->protocol != IPPROTO_ICMP) {
		sum += packet->protocol + packet->segment_size;
		sum = add_words(sum, packet->from.address.s6_addr, sizeof(struct in6_addr));
		sum = add_words(sum, packet->to.address.s6_addr, sizeof(struct in6_addr));
	}
	sum = fold(sum);
	sum = sum == 0xffff ? sum : ~sum; /* to UDP, 0 means none */
	field[0] = sum >> 8;
	field[1] = sum;
}

static void set_header_checksum(uint8_t *header)
{
	uint16_t sum = htons(~fold(add_words(0, header, sizeof(struct iphdr))));

	memcpy(header + offsetof(struct iphdr, check), &sum, sizeof(sum));
}

void net_packet_write(const struct net_packet *packet, struct bh_buf *out)
{
	struct ip6_hdr ip6 = { .ip6_flow = htonl(6 << 28),
			       .ip6_plen = htons(packet->segment_size),
			       .ip6_nxt = packet->protocol,
			       .ip6_hlim = HOP_LIMIT,
			       .ip6_src = packet->from.address,
			       .ip6_dst = packet->to.address };
	struct iphdr ip = { .version = 4,
			    .ihl = sizeof(ip) / sizeof(uint32_t),
			    .tot_len = htons(sizeof(ip) + packet->segment_size),
			    .ttl = HOP_LIMIT,
			    .protocol = packet->protocol,
			    .saddr = packet->from.address.s6_addr32[3],
			    .daddr = packet->to.address.s6_addr32[3] };

	if (net_endpoint_family(&packet->to) == AF_INET6) {
		bh_buf_append(out, &ip6, sizeof(ip6));
	} else {
		bh_buf_append(out, &ip, sizeof(ip));
		set_header_checksum(out->data + out->size - sizeof(ip));
	}
	bh_buf_append(out, packet->segment, packet->segment_size);
	set_checksum(packet, out->data + out->size - packet->segment_size);
}

static void write_back(const struct net_packet *packet, const void *segment, size_t size,
		       struct bh_buf *out)
{
	net_packet_write(
		&(struct net_packet){ packet->protocol, packet->to, packet->from, segment, size },
		out);
}

void net_packet_write_reset(const struct net_packet *syn, struct bh_buf *out)
{
	struct tcphdr first, reset = { .source = htons(syn->to.port),
				       .dest = htons(syn->from.port),
				       .doff = sizeof(reset) / sizeof(uint32_t),
				       .rst = 1,
				       .ack = 1 };

	memcpy(&first, syn->segment, sizeof(first));
	reset.ack_seq = htonl(ntohl(first.seq) + 1);
	write_back(syn, &reset, sizeof(reset), out);
}

static uint8_t unreachable_code(int error, bool is_ipv6)
{
	if (error == ENETUNREACH)
		return is_ipv6 ? ICMP6_DST_UNREACH_NOROUTE : ICMP_NET_UNREACH;
	if (error == EHOSTUNREACH)
		return is_ipv6 ? ICMP6_DST_UNREACH_ADDR : ICMP_HOST_UNREACH;
	return is_ipv6 ? ICMP6_DST_UNREACH_NOPORT : ICMP_PORT_UNREACH;
}

void net_packet_write_unreachable(const struct net_packet *datagram, int cause, struct bh_buf *out)
{
	bool is_ipv6 = net_endpoint_family(&datagram->to) == AF_INET6;
	struct icmphdr icmp = { .type = is_ipv6 ? ICMP6_DST_UNREACH : ICMP_DEST_UNREACH,
				.code = unreachable_code(cause, is_ipv6) };
	bh_auto(bh_buf_free) struct bh_buf segment = { 0 };
	struct net_packet error = *datagram;

	bh_buf_append(&segment, &icmp, sizeof(icmp));
	net_packet_write(datagram, &segment);
	error.protocol = is_ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
	write_back(&error, segment.data, segment.size, out);
}

void net_packet_write_reply(const struct net_packet *datagram, const void *data, size_t size,
			    struct bh_buf *out)
{
	bh_auto(bh_buf_free) struct bh_buf segment = { 0 };
	struct udphdr udp = { .source = htons(datagram->to.port),
			      .dest = htons(datagram->from.port),
			      .len = htons(sizeof(udp) + size) };

	bh_buf_append(&segment, &udp, sizeof(udp));
	bh_buf_append(&segment, data, size);
	write_back(datagram, segment.data, segment.size, out);
}
