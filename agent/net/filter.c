/*
 * The program on lo's ingress that picks out what must go to the host. It needs no module, binds
 * no port that a container might want, and leaves a guest's own loopback traffic to the kernel.
 */
#include <net/ethernet.h>
#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>

#include "agent/net/bpf.h"
#include "agent/net/net.h"

#define ATTACH_TCX_INGRESS 46 /* Linux 6.6 */
#define ATTACH_TCX_EGRESS 47
#define VERDICT_NEXT (-1)
#define VERDICT_PASS 0
#define VERDICT_DROP 2

#define R0 BPF_REG_0
#define R1 BPF_REG_1
#define R2 BPF_REG_2
#define R3 BPF_REG_3
#define R4 BPF_REG_4
#define R5 BPF_REG_5
#define SKB BPF_REG_6
#define MARK BPF_REG_7
#define SAVED BPF_REG_8
#define FRAME BPF_REG_10

#define SKB_FIELD(name) offsetof(struct __sk_buff, name)
/* Where a struct bpf_sock_tuple lies on the stack. Its layout is that of the packet. */
#define TUPLE (-40)
#define TCP_FLAGS_OFFSET 13
#define SYN_SIZE_MAX 128
#define QUERY_SIZE_MAX (sizeof(struct ip6_hdr) + sizeof(struct udphdr) + RELAY_DATAGRAM_MAX)
/* A record's size is fixed when it is reserved, so datagrams come in two. */
#define SMALL_DATAGRAM_SIZE 1536
#define LARGE_DATAGRAM_SIZE (sizeof(struct ip6_hdr) + UINT16_MAX)

enum label {
	PASS = -100,
	DROP,
	NEXT,
	LOCAL,
	HOLD,
	ADMIT,
	SHORT,
	LARGE
};

struct family {
	uint16_t ethertype;
	int16_t protocol_at, source_at, address_size;
};

static const struct family ipv4 = { ETH_P_IP, offsetof(struct iphdr, protocol),
				    offsetof(struct iphdr, saddr), sizeof(struct in_addr) };
static const struct family ipv6 = { ETH_P_IPV6, offsetof(struct ip6_hdr, ip6_nxt),
				    offsetof(struct ip6_hdr, ip6_src), sizeof(struct in6_addr) };

static int destination_at(const struct family *family)
{
	return ETH_HLEN + family->source_at + family->address_size;
}

static int transport_at(const struct family *family)
{
	return destination_at(family) + family->address_size;
}

/* Leaves in R0 the socket for the tuple, which must be released, or 0. */
static void emit_lookup(struct net_program *p, int protocol, int tuple_size)
{
	net_emit(p, BPF_COPY(R1, SKB), BPF_STACK(R2, TUPLE), BPF_SET(R3, tuple_size),
		 BPF_SET(R4, BPF_F_CURRENT_NETNS), BPF_SET(R5, 0),
		 protocol == IPPROTO_TCP ? BPF_HELPER(sk_lookup_tcp) : BPF_HELPER(sk_lookup_udp));
}

/*
 * Passes a packet for a server in the guest. Every address is routed to lo, so a server on the
 * wildcard address would match them all. The guest's own are in 127/8, or are their own source.
 */
static void emit_pass_if_served(struct net_program *p, const struct family *family, int protocol)
{
	int size = family->address_size, tuple_size = 2 * size + 2 * (int)sizeof(uint16_t);

	net_emit(p, BPF_COPY(R1, SKB), BPF_SET(R2, ETH_HLEN + family->source_at),
		 BPF_STACK(R3, TUPLE), BPF_SET(R4, tuple_size), BPF_HELPER(skb_load_bytes));
	if (family == &ipv4)
		net_emit(p, BPF_GET(BPF_B, R0, FRAME, TUPLE + size),
			 BPF_IF(BPF_JEQ, R0, IN_LOOPBACKNET, LOCAL));
	for (int at = TUPLE; at < TUPLE + size; at += sizeof(uint32_t))
		net_emit(p, BPF_GET(BPF_W, R0, FRAME, at), BPF_GET(BPF_W, R1, FRAME, at + size),
			 BPF_IF_REG(BPF_JNE, R0, R1, HOLD));
	net_label(p, LOCAL);
	if (!net_is_icmp(protocol)) {
		emit_lookup(p, protocol, tuple_size);
		net_emit(p, BPF_IF(BPF_JEQ, R0, 0, HOLD), BPF_COPY(R1, R0), BPF_HELPER(sk_release));
	}
	net_emit(p, BPF_GOTO(PASS));
	net_label(p, HOLD);
}

/*
 * Copies at most size bytes of the IP packet to the ring, and drops it. head is 0, or the size of
 * the struct net_caught_datagram that is to precede them.
 */
static void emit_hold(struct net_program *p, int ring_fd, int head, int size)
{
	net_emit(p, BPF_MAP(R1, ring_fd), BPF_SET(R2, head + size), BPF_SET(R3, 0),
		 BPF_HELPER(ringbuf_reserve), BPF_IF(BPF_JEQ, R0, 0, DROP), BPF_COPY(SAVED, R0));
	if (head)
		net_emit(p, BPF_GET(BPF_W, R0, SKB, SKB_FIELD(gso_size)),
			 BPF_STORE(BPF_W, SAVED, 0, R0));
	/* In two steps, so that the verifier sees a length from 1 to size. */
	net_emit(p, BPF_GET(BPF_W, R4, SKB, SKB_FIELD(len)), BPF_MATH(BPF_SUB, R4, ETH_HLEN + 1),
		 BPF_IF(BPF_JLT, R4, size, SHORT), BPF_SET(R4, size - 1));
	net_label(p, SHORT);
	net_emit(p, BPF_MATH(BPF_ADD, R4, 1), BPF_COPY(R1, SKB), BPF_SET(R2, ETH_HLEN),
		 BPF_COPY(R3, SAVED), BPF_MATH(BPF_ADD, R3, head), BPF_HELPER(skb_load_bytes),
		 BPF_COPY(R1, SAVED), BPF_SET(R2, 0), BPF_HELPER(ringbuf_submit), BPF_GOTO(DROP));
}

/* Goes on at the label NEXT unless the packet is of that kind. */
static void emit_match(struct net_program *p, const struct family *family, int protocol)
{
	net_emit(p, BPF_GET(BPF_W, R0, SKB, SKB_FIELD(protocol)),
		 BPF_IF(BPF_JNE, R0, htons(family->ethertype), NEXT),
		 BPF_PACKET(BPF_B, ETH_HLEN + family->protocol_at),
		 BPF_IF(BPF_JNE, R0, protocol, NEXT));
	if (family == &ipv4) /* with no options */
		net_emit(p, BPF_PACKET(BPF_B, ETH_HLEN), BPF_IF(BPF_JNE, R0, 0x45, PASS));
}

static void emit_case(struct net_program *p, const struct family *family, int protocol, int ring_fd,
		      bool everything)
{
	emit_match(p, family, protocol);
	if (protocol == IPPROTO_TCP)
		net_emit(p, BPF_PACKET(BPF_B, transport_at(family) + TCP_FLAGS_OFFSET),
			 BPF_MATH(BPF_AND, R0, TH_SYN | TH_ACK), BPF_IF(BPF_JNE, R0, TH_SYN, PASS));
	if (protocol == IPPROTO_UDP || !everything)
		net_emit(p, BPF_PACKET(BPF_H, transport_at(family) + offsetof(struct udphdr, dest)),
			 BPF_IF(BPF_JNE, R0, RELAY_DNS_PORT, PASS));
	if (everything)
		emit_pass_if_served(p, family, protocol);
	else
		net_emit(p, BPF_PACKET(BPF_W, destination_at(family)),
			 BPF_IF(BPF_JNE, R0, NET_RESOLVER_ADDRESS, PASS));
	emit_hold(p, ring_fd, 0, protocol == IPPROTO_TCP ? SYN_SIZE_MAX : QUERY_SIZE_MAX);
	net_label(p, NEXT);
}

static void emit_admit(struct net_program *p)
{
	const struct bpf_sock_tuple *tuple;

	net_emit(p, BPF_PUT(BPF_W, FRAME, TUPLE, 0),
		 BPF_PUT(BPF_W, FRAME, TUPLE + 4, htonl(NET_CATCHER_ADDRESS)),
		 BPF_PUT(BPF_H, FRAME, TUPLE + 8, 0),
		 BPF_PUT(BPF_H, FRAME, TUPLE + 10, htons(NET_CATCHER_PORT)));
	emit_lookup(p, IPPROTO_TCP, sizeof(tuple->ipv4));
	net_emit(p, BPF_IF(BPF_JEQ, R0, 0, DROP), BPF_COPY(SAVED, R0), BPF_COPY(R1, SKB),
		 BPF_COPY(R2, SAVED), BPF_SET(R3, 0), BPF_HELPER(sk_assign), BPF_COPY(R1, SAVED),
		 BPF_HELPER(sk_release));
}

int net_filter_attach(int ring_fd, bool everything, struct bh_err *err)
{
	struct net_program program = { 0 }, *p = &program;

	net_emit(p, BPF_COPY(SKB, R1), BPF_GET(BPF_W, MARK, SKB, SKB_FIELD(mark)),
		 BPF_IF(BPF_JEQ, MARK, NET_MARK_PASS, PASS),
		 BPF_IF(BPF_JEQ, MARK, NET_MARK_ADMIT, ADMIT));
	emit_case(p, &ipv4, IPPROTO_TCP, ring_fd, everything);
	emit_case(p, &ipv4, IPPROTO_UDP, ring_fd, everything);
	if (everything) {
		emit_case(p, &ipv6, IPPROTO_TCP, ring_fd, everything);
		emit_case(p, &ipv6, IPPROTO_UDP, ring_fd, everything);
	}
	net_emit(p, BPF_GOTO(PASS));
	net_label(p, ADMIT);
	emit_admit(p);
	net_label(p, PASS);
	net_emit(p, BPF_RETURN(VERDICT_PASS));
	net_label(p, DROP);
	net_emit(p, BPF_RETURN(VERDICT_DROP));
	if (net_program_attach(p, BPF_PROG_TYPE_SCHED_CLS, ATTACH_TCX_INGRESS,
			       NETLINK_LOOPBACK_INDEX, err) < 0)
		return bh_wrap(err, "filter lo with tcx, of Linux 6.6 and later");
	return 0;
}

/*
 * Goes on at the label ADMIT with a datagram that is for the host. DNS is left to the other filter.
 */
static void emit_datagram_case(struct net_program *p, const struct family *family, int protocol,
			       bool on_loopback)
{
	emit_match(p, family, protocol);
	if (protocol != IPPROTO_UDP)
		net_emit(p, BPF_PACKET(BPF_B, transport_at(family)),
			 BPF_IF(BPF_JNE, R0, family == &ipv4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST,
				PASS));
	else if (on_loopback)
		net_emit(p, BPF_PACKET(BPF_H, transport_at(family) + offsetof(struct udphdr, dest)),
			 BPF_IF(BPF_JEQ, R0, RELAY_DNS_PORT, PASS));
	if (on_loopback)
		emit_pass_if_served(p, family, protocol);
	net_emit(p, BPF_GOTO(ADMIT));
	net_label(p, NEXT);
}

int net_filter_attach_datagrams(int ring_fd, uint32_t link, struct bh_err *err)
{
	const int head = sizeof(struct net_caught_datagram);
	struct net_program program = { 0 }, *p = &program;
	bool on_loopback = link == NETLINK_LOOPBACK_INDEX;

	net_emit(p, BPF_COPY(SKB, R1), BPF_GET(BPF_W, MARK, SKB, SKB_FIELD(mark)),
		 BPF_IF(BPF_JEQ, MARK, NET_MARK_PASS, PASS));
	emit_datagram_case(p, &ipv4, IPPROTO_UDP, on_loopback);
	emit_datagram_case(p, &ipv4, IPPROTO_ICMP, on_loopback);
	emit_datagram_case(p, &ipv6, IPPROTO_UDP, on_loopback);
	emit_datagram_case(p, &ipv6, IPPROTO_ICMPV6, on_loopback);
	net_emit(p, BPF_GOTO(PASS));
	net_label(p, ADMIT);
	net_emit(p, BPF_GET(BPF_W, R0, SKB, SKB_FIELD(len)),
		 BPF_IF(BPF_JGT, R0, SMALL_DATAGRAM_SIZE, LARGE));
	emit_hold(p, ring_fd, head, SMALL_DATAGRAM_SIZE);
	net_label(p, LARGE);
	emit_hold(p, ring_fd, head, LARGE_DATAGRAM_SIZE);
	net_label(p, PASS);
	net_emit(p, BPF_RETURN(VERDICT_NEXT));
	net_label(p, DROP);
	net_emit(p, BPF_RETURN(VERDICT_DROP));
	if (net_program_attach(p, BPF_PROG_TYPE_SCHED_CLS,
			       on_loopback ? ATTACH_TCX_INGRESS : ATTACH_TCX_EGRESS, link, err) < 0)
		return bh_wrap(err, "filter datagrams");
	return 0;
}
