/*
 * Carries UDP and ping to the host, where the guest shares its namespace with others. The guest
 * shows that namespace's interfaces as dummies, but routes everything to lo, where a filter takes
 * it.
 */
#include <net/if.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

#include <linux/fib_rules.h>

#include "agent/net/bpf.h"
#include "agent/net/net.h"
#include "agent/net/ports.h"
#include "net/entry.h"

#define RING_SIZE (512 * BH_KIB)
#define DUMMY_GROUP 0x6268

/* These come before the rules of catch.c. */
#define OWN_LINKS_PRIORITY 98
#define CAUGHT_PRIORITY 99

static void on_packet(const void *data, size_t size);

static struct net_ring ring = { .record = on_packet };

static void send_udp(const struct net_packet *packet, size_t segment_size)
{
	struct bh_reader payload = { packet->segment + sizeof(struct udphdr),
				     packet->segment_size - sizeof(struct udphdr) };

	do {
		size_t size = bh_min(payload.left, segment_size ?: payload.left);

		ports_send((struct port_key){ IPPROTO_UDP, packet->from }, packet->to,
			   bh_read_view(&payload, size), size);
	} while (payload.left > 0);
}

static void on_packet(const void *data, size_t size)
{
	const struct net_caught_datagram *caught = data;
	struct net_packet packet;
	struct icmphdr echo;

	if (!net_packet_parse(caught + 1, size - sizeof(*caught), &packet))
		return;
	if (packet.protocol == IPPROTO_UDP) {
		send_udp(&packet, caught->segment_size);
		return;
	}
	memcpy(&echo, packet.segment, sizeof(echo));
	packet.from.port = ntohs(echo.un.echo.id);
	ports_send((struct port_key){ IPPROTO_ICMP, packet.from }, packet.to, packet.segment,
		   packet.segment_size);
}

/* The host's socket may have given the request another id. */
static void write_echo_reply(const struct port_message *message, struct bh_reader payload,
			     struct bh_buf *out)
{
	bool is_ipv4 = net_endpoint_family(&message->remote) == AF_INET;
	bh_auto(bh_buf_free) struct bh_buf segment = { 0 };

	bh_buf_append(&segment, payload.next, payload.left);
	((struct icmphdr *)segment.data)->un.echo.id = htons(message->key.local.port);
	net_packet_write(&(struct net_packet){ is_ipv4 ? IPPROTO_ICMP : IPPROTO_ICMPV6,
					       message->remote, message->key.local, segment.data,
					       segment.size },
			 out);
}

void net_datagrams_deliver(const struct port_message *message, struct bh_reader payload)
{
	const struct udphdr udp = { .source = htons(message->key.local.port),
				    .dest = htons(message->remote.port),
				    .len = htons(sizeof(udp)) };
	const struct net_packet ours = { IPPROTO_UDP, message->key.local, message->remote,
					 (const uint8_t *)&udp, sizeof(udp) };
	struct bh_buf bytes = { 0 };

	if (message->op == PORT_REFUSED)
		net_packet_write_unreachable(&ours, (int)message->error, &bytes);
	else if (message->key.protocol == IPPROTO_ICMP)
		write_echo_reply(message, payload, &bytes);
	else
		net_packet_write_reply(&ours, payload.next, payload.left, &bytes);
	net_inject(&ours, &bytes, NET_MARK_PASS);
}

static int add_rule(struct mnl_socket *netlink, uint8_t family, uint8_t table, uint32_t priority)
{
	struct fib_rule_hdr rule = { .family = family, .table = table, .action = FR_ACT_TO_TBL };
	struct netlink_message message;
	struct nlmsghdr *request =
		netlink_begin(&message, RTM_NEWRULE, NLM_F_CREATE, &rule, sizeof(rule));

	mnl_attr_put_u32(request, FRA_PRIORITY, priority);
	if (table == RT_TABLE_MAIN)
		mnl_attr_put_u32(request, FRA_SUPPRESS_IFGROUP, DUMMY_GROUP);
	return netlink_request(netlink, request);
}

/* A link that a container has made, such as a bridge or a tunnel, keeps its routes. */
static int add_rules(struct mnl_socket *netlink, uint8_t family)
{
	return add_rule(netlink, family, RT_TABLE_MAIN, OWN_LINKS_PRIORITY)
		       ?: add_rule(netlink, family, NET_CAUGHT_TABLE, CAUGHT_PRIORITY);
}

int net_datagrams_start(struct mnl_socket *netlink, struct bh_err *err)
{
	int result;

	if (ring.size)
		return 0;
	if (net_ring_open(&ring, RING_SIZE, err) < 0 || ports_follow_udp(err) < 0 ||
	    net_filter_attach_datagrams(ring.watch.fd, NETLINK_LOOPBACK_INDEX, err) < 0)
		return bh_err_result(err);
	result = add_rules(netlink, AF_INET) ?: add_rules(netlink, AF_INET6);
	return result < 0 ? bh_fail(err, -result, "route datagrams to the host") : 0;
}

static int change_dummy(struct mnl_socket *netlink, uint16_t type, const char *name)
{
	struct netlink_message message;
	struct nlmsghdr *request =
		netlink_begin(&message, type, type == RTM_NEWLINK ? NLM_F_CREATE : 0,
			      &(struct ifinfomsg){ 0 }, sizeof(struct ifinfomsg));
	struct nlattr *nest;

	mnl_attr_put_strz(request, IFLA_IFNAME, name);
	if (type == RTM_NEWLINK) {
		mnl_attr_put_u32(request, IFLA_GROUP, DUMMY_GROUP);
		nest = mnl_attr_nest_start(request, IFLA_LINKINFO);
		mnl_attr_put_strz(request, IFLA_INFO_KIND, "dummy");
		mnl_attr_nest_end(request, nest);
	}
	return netlink_request(netlink, request);
}

void net_dummy_remove(struct mnl_socket *netlink, const char *name)
{
	change_dummy(netlink, RTM_DELLINK, name);
}

/*
 * Broadcasts, and what is sent from a socket that is bound to the link, go out on the dummy itself.
 */
int net_dummy_add(struct mnl_socket *netlink, const char *name, struct bh_err *err)
{
	int result = change_dummy(netlink, RTM_NEWLINK, name), index = (int)if_nametoindex(name);

	if (result < 0)
		return bh_fail(err, -result, "make a dummy");
	return net_filter_attach_datagrams(ring.watch.fd, index, err) ?: index;
}
