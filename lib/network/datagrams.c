/*
 * Sends and receives the UDP datagrams and the pings of a guest that shares its namespace with
 * others.
 */
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include <linux/errqueue.h>

#include "base/alloc.h"
#include "network/internal.h"

#define DATAGRAM_MAX (64 * BH_KIB)
#define DATAGRAMS_PER_TURN 64

union control {
	struct cmsghdr header;
	uint8_t bytes[256];
};

static bool is_ipv4(const struct net_endpoint *endpoint)
{
	return net_endpoint_family(endpoint) == AF_INET;
}

/* A host may let only root ping, with a raw socket, or only some groups, with the other kind. */
static int open_for_pings(const struct net_endpoint *local)
{
	int family = net_endpoint_family(local),
	    protocol = is_ipv4(local) ? IPPROTO_ICMP : IPPROTO_ICMPV6;
	int fd = socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);

	if (fd < 0)
		fd = socket(family, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
	return fd < 0 ? -errno : fd;
}

int net_datagrams_open(const struct port_key *key, bool ephemeral, bool reused)
{
	struct net_endpoint local = { key->local.address, ephemeral ? 0 : key->local.port };
	int fd = key->protocol == IPPROTO_UDP ? net_open_bound(&local, SOCK_DGRAM, reused)
					      : open_for_pings(&local);
	int level = is_ipv4(&local) ? IPPROTO_IP : IPPROTO_IPV6;

	if (fd < 0)
		return fd;
	net_set_option(fd, SOL_SOCKET, SO_BROADCAST, 1);
	net_set_option(fd, level, is_ipv4(&local) ? IP_PKTINFO : IPV6_RECVPKTINFO, 1);
	if (key->protocol == IPPROTO_UDP)
		net_set_option(fd, level, is_ipv4(&local) ? IP_RECVERR : IPV6_RECVERR, 1);
	return fd;
}

static void report_refusal(struct net_port *port, struct port_message message, int error)
{
	struct channel *channel = &port->network->ingress.channel;

	message.op = PORT_REFUSED;
	message.error = error;
	if (port->key.protocol == IPPROTO_UDP && !channel_is_congested(channel) &&
	    (error == ECONNREFUSED || error == EHOSTUNREACH || error == ENETUNREACH))
		channel_send(channel, &message, sizeof(message), NULL, 0);
}

/* Returns the size of the control message that chooses the source address. */
static size_t put_source(union control *control, const struct net_endpoint *source)
{
	const struct in_pktinfo info = { .ipi_spec_dst = { source->address.s6_addr32[3] } };
	const struct in6_pktinfo info6 = { source->address };
	size_t size = is_ipv4(source) ? sizeof(info) : sizeof(info6);

	control->header = is_ipv4(source)
				  ? (struct cmsghdr){ CMSG_LEN(size), IPPROTO_IP, IP_PKTINFO }
				  : (struct cmsghdr){ CMSG_LEN(size), IPPROTO_IPV6, IPV6_PKTINFO };
	memcpy(control->bytes + CMSG_LEN(0), is_ipv4(source) ? (const void *)&info : &info6, size);
	return CMSG_SPACE(size);
}

static bool is_echo(const struct net_port *port, struct bh_reader payload, uint8_t type,
		    uint8_t type6)
{
	return payload.left >= sizeof(struct icmphdr) &&
	       payload.next[0] == (is_ipv4(&port->key.local) ? type : type6);
}

void net_datagrams_send(struct net_port *port, const struct port_message *message,
			struct bh_reader payload)
{
	bool is_udp = port->key.protocol == IPPROTO_UDP;
	const struct net_endpoint remote = { message->remote.address,
					     is_udp ? message->remote.port : 0 };
	union control control = { 0 };
	union net_sockaddr to;
	struct msghdr datagram = { &to,
				   net_endpoint_to_sockaddr(&remote, &to),
				   &(struct iovec){ (void *)payload.next, payload.left },
				   1,
				   &control,
				   put_source(&control, &message->key.local) };

	if (!is_udp && !is_echo(port, payload, ICMP_ECHO, ICMP6_ECHO_REQUEST))
		return;
	if (sendmsg(port->watch.fd, &datagram, MSG_DONTWAIT) >= 0)
		return;
	/*
	 * The error may be an earlier datagram's, or the source an address that only the guest has.
	 */
	datagram.msg_controllen = 0;
	if (sendmsg(port->watch.fd, &datagram, MSG_DONTWAIT) < 0)
		report_refusal(port, *message, errno);
}

/* Takes from the control messages the address that a datagram came to, and an error. */
static void read_control(struct msghdr *datagram, struct port_message *out)
{
	for (struct cmsghdr *c = CMSG_FIRSTHDR(datagram); c; c = CMSG_NXTHDR(datagram, c)) {
		bool ipv4 = c->cmsg_level == IPPROTO_IP;
		const void *data = CMSG_DATA(c);

		if (c->cmsg_type == (ipv4 ? IP_RECVERR : IPV6_RECVERR))
			out->error = ((const struct sock_extended_err *)data)->ee_errno;
		else if (ipv4 && c->cmsg_type == IP_PKTINFO)
			out->key.local = net_endpoint_make(
				AF_INET, &((const struct in_pktinfo *)data)->ipi_addr,
				out->key.local.port);
		else if (!ipv4 && c->cmsg_type == IPV6_PKTINFO)
			out->key.local.address = ((const struct in6_pktinfo *)data)->ipi6_addr;
	}
}

/* A raw socket gets every ICMP message, and with IPv4 its IP header too. */
static bool is_our_echo_reply(const struct net_port *port, struct bh_reader *payload)
{
	struct icmphdr header;

	if (net_get_option(port->watch.fd, SOL_SOCKET, SO_TYPE) != SOCK_RAW)
		return is_echo(port, *payload, ICMP_ECHOREPLY, ICMP6_ECHO_REPLY);
	if (is_ipv4(&port->key.local) && payload->left > 0)
		bh_read_view(payload, (payload->next[0] & 0xf) * sizeof(uint32_t));
	if (payload->overrun || !is_echo(port, *payload, ICMP_ECHOREPLY, ICMP6_ECHO_REPLY))
		return false;
	memcpy(&header, payload->next, sizeof(header));
	return ntohs(header.un.echo.id) == port->key.local.port;
}

/* Returns whether there may be more. */
static bool receive_one(struct net_port *port, void *room, int flags)
{
	struct channel *channel = &port->network->ingress.channel;
	struct port_message message = { PORT_DATAGRAM, .key = port->key };
	union net_sockaddr from = { 0 };
	union control control;
	struct msghdr datagram = { &from, sizeof(from), &(struct iovec){ room, DATAGRAM_MAX },
				   1,	  &control,	sizeof(control) };
	ssize_t size = recvmsg(port->watch.fd, &datagram, MSG_DONTWAIT | flags);
	struct bh_reader payload = { room, size };

	if (size < 0)
		return errno != EAGAIN;
	message.remote = net_endpoint_from_sockaddr(&from.any);
	read_control(&datagram, &message);
	if (flags & MSG_ERRQUEUE)
		report_refusal(port, message, (int)message.error);
	else if (!channel_is_congested(channel) &&
		 (port->key.protocol == IPPROTO_UDP || is_our_echo_reply(port, &payload)))
		channel_send(channel, &message, sizeof(message), payload.next, payload.left);
	return true;
}

void net_datagrams_receive(struct bh_watch *watch, uint32_t events)
{
	struct net_port *port = bh_container_of(watch, struct net_port, watch);
	bh_auto(bh_freep) void *room = bh_realloc(NULL, 1, DATAGRAM_MAX);

	for (int i = 0;
	     i < DATAGRAMS_PER_TURN && events & EPOLLERR && receive_one(port, room, MSG_ERRQUEUE);
	     i++)
		continue;
	for (int i = 0; i < DATAGRAMS_PER_TURN && receive_one(port, room, 0); i++)
		continue;
}
