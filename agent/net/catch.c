/*
 * Carries a container's connections and DNS queries to the host, with no proxy configured in the
 * container.
 *
 * A connection's SYN is held while the host dials. If that works, the SYN is let through to the
 * catcher; if not, it gets the error. So connect() tells the truth, as programs that probe a port
 * or try one address after another need.
 */
#include <linux/fib_rules.h>
#include <netinet/udp.h>
#include <utlist.h>

#include "agent/net/bpf.h"
#include "agent/net/net.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "net/sysctl.h"
#include "protocol/annex.h"

#define RING_SIZE (64 * BH_KIB)
#define REPLY_SIZE_MAX 65000
/* The number of our routing table, and the priority of the rules that lead to it. */
#define TABLE 100

/* A SYN or a query that waits for the host. */
struct held {
	struct net_packet packet;
	struct bh_watch stream;
	bool admitted;
	struct bh_buf reply;
	struct bh_timer timeout;
	struct held *prev, *next;
	uint8_t segment[];
};

static struct held *waiting;
static unsigned waiting_count;

static void held_free(struct held *held)
{
	DL_DELETE(waiting, held);
	waiting_count--;
	bh_timer_stop(agent_loop, &held->timeout);
	bh_loop_close(agent_loop, &held->stream);
	bh_buf_free(&held->reply);
	free(held);
}

static struct held *find_syn(const struct net_endpoint *from, const struct net_endpoint *to)
{
	struct held *held;

	DL_FOREACH(waiting, held)
		if (held->packet.protocol == IPPROTO_TCP &&
		    net_endpoint_equal(&held->packet.from, from) &&
		    net_endpoint_equal(&held->packet.to, to))
			return held;
	return NULL;
}

void net_inject(const struct net_packet *about, struct bh_buf *bytes, int mark)
{
	int family = net_endpoint_family(&about->to);
	bh_auto(bh_closep) int fd = socket(family, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW);
	struct net_endpoint loopback = family == AF_INET
					       ? net_endpoint_ipv4(INADDR_LOOPBACK, 0)
					       : (struct net_endpoint){ in6addr_loopback };
	union net_sockaddr address;
	socklen_t size = net_endpoint_to_sockaddr(&loopback, &address);

	if (fd >= 0 && net_set_option(fd, SOL_SOCKET, SO_MARK, mark) == 0)
		sendto(fd, bytes->data, bytes->size, MSG_DONTWAIT, &address.any, size);
	bh_buf_free(bytes);
}

static void admit(const struct net_packet *syn)
{
	struct bh_buf bytes = { 0 };

	net_packet_write(syn, &bytes);
	net_inject(syn, &bytes, NET_MARK_ADMIT);
}

/*
 * Answers a packet so that the sender's call fails as the host's did. For a timeout it sends
 * nothing.
 */
static void refuse(const struct net_packet *packet, int cause)
{
	struct bh_buf bytes = { 0 };

	if (cause == ETIMEDOUT)
		return;
	if (packet->protocol == IPPROTO_TCP && cause != ENETUNREACH && cause != EHOSTUNREACH)
		net_packet_write_reset(packet, &bytes);
	else
		net_packet_write_unreachable(packet, cause, &bytes);
	net_inject(packet, &bytes, NET_MARK_PASS);
}

static void on_dialled(struct bh_watch *watch, uint32_t events)
{
	struct held *held = bh_container_of(watch, struct held, stream);
	uint8_t status = EPIPE;

	if (bh_receive(watch->fd, &status, 1, NULL, MSG_DONTWAIT) == -EAGAIN)
		return;
	if (status != 0) {
		refuse(&held->packet, status);
		held_free(held);
		return;
	}
	bh_loop_remove(agent_loop, watch);
	held->admitted = true;
	admit(&held->packet);
}

static void on_reply(struct bh_watch *watch, uint32_t events)
{
	struct held *held = bh_container_of(watch, struct held, stream);
	struct bh_buf *reply = &held->reply, bytes = { 0 };
	size_t room = bh_min(4 * BH_KIB, REPLY_SIZE_MAX - reply->size);
	ssize_t size = bh_receive(watch->fd, bh_buf_reserve(reply, room), room, NULL, MSG_DONTWAIT);

	if (size > 0)
		bh_buf_commit(reply, size);
	if (size > 0 || size == -EAGAIN)
		return;
	if (reply->size) {
		net_packet_write_reply(&held->packet, reply->data, reply->size, &bytes);
		net_inject(&held->packet, &bytes, NET_MARK_PASS);
	} else {
		refuse(&held->packet, ECONNREFUSED);
	}
	held_free(held);
}

static void on_timeout(struct bh_timer *timer)
{
	held_free(bh_container_of(timer, struct held, timeout));
}

/* Sends the host a request for a packet. Returns the stream on which it will answer, or -errno. */
static int ask_host(const struct net_packet *packet, struct bh_err *err)
{
	struct relay_request request = { RELAY_CONNECT, .to = packet->to, .from = packet->from };
	bh_auto(bh_closep) int fd = agent_dial_host(annex_port(net_annex, RELAY_PORT_EGRESS), err);
	bh_auto(bh_buf_free) struct bh_buf bytes = { 0 };

	if (fd < 0)
		return fd;
	if (packet->protocol == IPPROTO_UDP) {
		request.kind = RELAY_DATAGRAM;
		request.size = packet->segment_size - sizeof(struct udphdr);
	}
	bh_buf_append(&bytes, &request, sizeof(request));
	bh_buf_append(&bytes, packet->segment + sizeof(struct udphdr), request.size);
	if (bh_send(fd, bytes.data, bytes.size, NULL, 0) != (ssize_t)bytes.size)
		return -EPIPE;
	return bh_take_fd(&fd);
}

static void hold(const struct net_packet *packet)
{
	struct bh_err err;
	int fd = waiting_count < RELAY_CONNECTIONS_MAX ? ask_host(packet, &err) : -ENOBUFS;
	struct held *held;

	if (fd < 0) {
		refuse(packet, ECONNREFUSED);
		return;
	}
	held = bh_alloc(1, sizeof(*held) + packet->segment_size);
	held->packet = *packet;
	held->packet.segment = memcpy(held->segment, packet->segment, packet->segment_size);
	held->stream =
		(struct bh_watch){ fd, packet->protocol == IPPROTO_TCP ? on_dialled : on_reply };
	held->timeout.expired = on_timeout;
	DL_APPEND(waiting, held);
	waiting_count++;
	bh_timer_start(agent_loop, &held->timeout, RELAY_TIMEOUT_MS);
	bh_loop_add(agent_loop, &held->stream, EPOLLIN, &err);
}

static void on_packet(const void *data, size_t size)
{
	struct net_packet packet;
	struct held *earlier;

	if (!net_packet_parse(data, size, &packet))
		return;
	earlier = packet.protocol == IPPROTO_TCP ? find_syn(&packet.from, &packet.to) : NULL;
	if (!earlier)
		hold(&packet);
	else if (earlier->admitted)
		admit(&packet);
}

static void on_caught(struct bh_watch *watch, uint32_t events)
{
	struct net_endpoint from, to;
	int fd;

	while ((fd = net_accept(watch->fd, &to, &from)) >= 0) {
		struct held *held = find_syn(&from, &to);

		if (held && held->admitted) {
			relay_join(&net_relays, bh_take_fd(&held->stream.fd), fd);
			held_free(held);
		} else {
			close(fd);
		}
	}
}

static struct bh_watch catcher = { .ready = on_caught };

void net_catch_accept_all(void)
{
	if (waiting)
		on_caught(&catcher, EPOLLIN);
}

/*
 * Opens the listener for intercepted connections. An IPv6 socket on a mapped address takes both
 * families.
 */
static int open_catcher(struct bh_err *err)
{
	struct sockaddr_in6 address = {
		.sin6_family = AF_INET6,
		.sin6_port = htons(NET_CATCHER_PORT),
		.sin6_addr = net_endpoint_ipv4(NET_CATCHER_ADDRESS, 0).address,
	};
	int fd = socket(AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || net_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0) < 0 ||
	    net_set_option(fd, IPPROTO_IP, IP_TRANSPARENT, 1) < 0 ||
	    net_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) < 0 ||
	    bind(fd, &address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
		return bh_fail(err, errno, "listen for caught connections");
	catcher.fd = fd;
	return bh_loop_add(agent_loop, &catcher, EPOLLIN | EPOLLET, err);
}

static int add_rule(struct mnl_socket *netlink, uint8_t family, uint8_t protocol)
{
	struct fib_rule_hdr rule = { .family = family, .table = TABLE, .action = FR_ACT_TO_TBL };
	struct fib_rule_port_range dns = { RELAY_DNS_PORT, RELAY_DNS_PORT };
	struct netlink_message message;
	struct nlmsghdr *request =
		netlink_begin(&message, RTM_NEWRULE, NLM_F_CREATE, &rule, sizeof(rule));

	mnl_attr_put_u32(request, FRA_PRIORITY, TABLE);
	mnl_attr_put_u8(request, FRA_IP_PROTO, protocol);
	if (protocol == IPPROTO_UDP)
		mnl_attr_put(request, FRA_DPORT_RANGE, sizeof(dns), &dns);
	return netlink_request(netlink, request);
}

/* Routes all TCP and DNS to lo. Anything else has no route, and fails at once. */
static int route_to_loopback(struct mnl_socket *netlink, uint8_t family)
{
	struct rtmsg route = { .rtm_family = family,
			       .rtm_table = TABLE,
			       .rtm_protocol = RTPROT_BOOT,
			       .rtm_scope = RT_SCOPE_HOST,
			       .rtm_type = RTN_LOCAL };
	struct netlink_message message;
	struct nlmsghdr *request =
		netlink_begin(&message, RTM_NEWROUTE, NLM_F_CREATE, &route, sizeof(route));

	mnl_attr_put_u32(request, RTA_OIF, NETLINK_LOOPBACK_INDEX);
	if (family == AF_INET)
		mnl_attr_put_u32(request, RTA_PREFSRC, htonl(INADDR_LOOPBACK));
	return netlink_request(netlink, request) ?: add_rule(netlink, family, IPPROTO_TCP) ?:
		       add_rule(netlink, family, IPPROTO_UDP);
}

static int route_everything(struct mnl_socket *netlink, struct bh_err *err)
{
	int result = route_to_loopback(netlink, AF_INET);

	if (result == 0)
		result = route_to_loopback(netlink, AF_INET6);
	if (result < 0 && result != -EACCES) /* which says that IPv6 is off */
		return bh_fail(err, -result, "route connections to the gate");
	/* On lo TIME_WAIT protects nothing, and it would bar a client from using its port again. */
	return net_sysctl_write("ipv4/tcp_max_tw_buckets", "0", err);
}

int net_catch_start(struct mnl_socket *netlink, bool everything, struct bh_err *err)
{
	static struct net_ring ring = { .record = on_packet };
	static bool started;

	if (started)
		return 0;
	if (open_catcher(err) < 0 || net_ring_open(&ring, RING_SIZE, err) < 0 ||
	    net_filter_attach(ring.watch.fd, everything, err) < 0 ||
	    (everything && route_everything(netlink, err) < 0))
		return bh_err_result(err);
	started = true;
	return 0;
}
