/* The few IP packets that we read and make by ourselves. Those that are read are hostile. */
#pragma once

#include "base/buffer.h"
#include "net/endpoint.h"

struct net_packet {
	uint8_t protocol; /* that of TCP, UDP or either ICMP, which has no ports */
	struct net_endpoint from, to;
	/* The transport header and what follows it, in the parsed bytes. */
	const uint8_t *segment;
	size_t segment_size;
};

static inline bool net_is_icmp(uint8_t protocol)
{
	return protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6;
}

/* Parses a packet that has no IP option or extension header. Bytes after it are ignored. */
bool net_packet_parse(const void *data, size_t size, struct net_packet *out);
/* Parses the start of a TCP packet. Of its segment, only a struct tcphdr may be read. */
bool net_packet_parse_tcp_head(const void *data, size_t size, struct net_packet *out);

/* Each appends a whole packet, checksum included. */
void net_packet_write(const struct net_packet *packet, struct bh_buf *out);
void net_packet_write_reset(const struct net_packet *syn, struct bh_buf *out);
/* cause is what the sender is to be told: ENETUNREACH, EHOSTUNREACH, or else ECONNREFUSED. */
void net_packet_write_unreachable(const struct net_packet *datagram, int cause, struct bh_buf *out);
void net_packet_write_reply(const struct net_packet *datagram, const void *data, size_t size,
			    struct bh_buf *out);
