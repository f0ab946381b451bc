/*
 * Opens a port on the host side wherever the guest has one, and relays what connects. In gated mode
 * every connection to the guest comes this way. In direct mode, only those made from inside the
 * namespace do, as kubectl port-forward's are. The guest's messages are hostile.
 */
#include <limits.h>

#include "base/alloc.h"
#include "base/log.h"
#include "network/internal.h"

#define WARNINGS_MAX 256

static void on_connection(struct bh_watch *watch, uint32_t events)
{
	const struct net_port *port = bh_container_of(watch, struct net_port, watch);
	struct network *network = port->network;
	struct relay_request request = { .kind = RELAY_INGRESS };
	struct bh_err err;
	int fd, stream_fd;

	while ((fd = net_accept(watch->fd, &request.to, &request.from)) >= 0) {
		bh_auto(bh_closep) int socket_fd = fd;

		request.to.port = port->published ?: request.to.port;
		stream_fd = net_dial_agent(network, &err);
		if (stream_fd >= 0)
			relay_forward(&network->relays, stream_fd, &request,
				      bh_take_fd(&socket_fd));
	}
}

/*
 * Exempts a port from the redirect of the sandbox that owns the namespace, which would take its
 * packets.
 */
static void exempt_from_redirect(struct network *network, const struct net_endpoint *endpoint)
{
	bh_auto(net_links_free) struct net_links links = { 0 };
	uint8_t *spared = network->ingress.spared, bit = 1 << endpoint->port % CHAR_BIT;
	struct bh_err err;

	if (!spared || net_endpoint_is_loopback(endpoint) ||
	    spared[endpoint->port / CHAR_BIT] & bit ||
	    net_links_read(network->netlink, &links, &err) < 0)
		return;
	spared[endpoint->port / CHAR_BIT] |= bit;
	for (size_t i = 0; i < links.count; i++)
		net_redirect_spare_port(network->netlink, links.items[i].index, endpoint->port);
}

static struct net_port *find_port(const struct network *network, struct port_key key)
{
	struct net_port *port;

	HASH_FIND(hh, network->ingress.ports, &key, sizeof(key), port);
	return port;
}

static void close_port(struct network *network, struct net_port *port)
{
	HASH_DEL(network->ingress.ports, port);
	bh_loop_close(network->loop, &port->watch);
	free(port);
}

/* Takes fd, or passes on its -errno. */
static int add_port(struct network *network, const struct port_key *key, int fd,
		    struct net_port **out)
{
	bool is_tcp = key->protocol == IPPROTO_TCP;
	struct net_port *port;
	struct bh_err err;

	if (fd < 0)
		return fd;
	port = bh_new(struct net_port);
	*port = (struct net_port){ *key,
				   network,
				   { fd, is_tcp ? on_connection : net_datagrams_receive } };
	HASH_ADD(hh, network->ingress.ports, key, sizeof(*key), port);
	/*
	 * A listener is edge-triggered, so that running out of descriptors does not make the loop
	 * spin.
	 */
	if (HASH_COUNT(network->ingress.ports) > PORTS_MAX ||
	    bh_loop_add(network->loop, &port->watch, EPOLLIN | (is_tcp ? EPOLLET : 0), &err) < 0) {
		close_port(network, port);
		return -ENOBUFS;
	}
	*out = port;
	return 0;
}

static int open_port(struct network *network, const struct port_message *message)
{
	const struct port_key *key = &message->key;
	struct net_port *port = find_port(network, *key);
	char text[NET_ENDPOINT_TEXT_SIZE];
	int result;

	if (port && !port->is_ephemeral)
		return 0;
	if (port)
		close_port(network, port);
	result = add_port(network, key,
			  key->protocol == IPPROTO_TCP
				  ? net_listen(&key->local)
				  : net_datagrams_open(key, false, message->flags & PORT_REUSED),
			  &port);
	if (result == 0 && key->protocol == IPPROTO_TCP)
		exempt_from_redirect(network, &key->local);
	if (result < 0 && !(message->flags & PORT_AWAITED) && network->gated &&
	    network->ingress.warnings++ < WARNINGS_MAX)
		bh_warn("the container's listener on %s is not reachable from outside: %s",
			net_endpoint_text(&key->local, text), strerror(-result));
	return result;
}

static int probe_port(struct port_key *key)
{
	bool is_tcp = key->protocol == IPPROTO_TCP;
	bh_auto(bh_closep) int fd = net_open_bound(&key->local, is_tcp ? SOCK_STREAM : SOCK_DGRAM,
						   is_tcp && key->local.port);

	if (fd >= 0)
		key->local = net_socket_name(fd);
	return bh_min(fd, 0);
}

/* A port that the guest has not opened here, as a client's is, gets any free one. */
static void send_datagram(struct network *network, const struct port_message *message,
			  struct bh_reader payload)
{
	struct port_key anywhere = port_key_anywhere(message->key);
	struct net_port *port = find_port(network, message->key) ?: find_port(network, anywhere);

	if (!port) {
		if (add_port(network, &anywhere, net_datagrams_open(&anywhere, true, false),
			     &port) < 0)
			return;
		port->is_ephemeral = true;
	}
	net_datagrams_send(port, message, payload);
}

bool net_ingress_receive(struct channel *channel, struct bh_reader bytes)
{
	struct network *network = bh_container_of(channel, struct network, ingress.channel);
	struct port_message message;
	struct net_port *port;

	if (!port_message_read(&bytes, &message) ||
	    (message.key.protocol != IPPROTO_TCP && !network->carries_datagrams))
		return false;
	switch (message.op) {
	case PORT_OPEN:
	case PORT_PROBE:
		message.error = -(message.op == PORT_OPEN ? open_port(network, &message)
							  : probe_port(&message.key));
		message.op = PORT_ANSWER;
		channel_send(channel, &message, sizeof(message), NULL, 0);
		return true;
	case PORT_CLOSE:
		port = find_port(network, message.key);
		if (port && !port->published)
			close_port(network, port);
		return true;
	case PORT_DATAGRAM:
		if (message.key.protocol != IPPROTO_TCP)
			send_datagram(network, &message, bytes);
		return true;
	default:
		return false;
	}
}

static void on_end(struct channel *channel)
{
	net_ingress_stop(bh_container_of(channel, struct network, ingress.channel));
}

int net_ingress_start(struct network *network, struct bh_err *err)
{
	struct channel *channel = &network->ingress.channel;

	if (channel->loop || network->config.no_ingress)
		return 0;
	if (network->gated && net_namespace_is_claimed())
		network->ingress.spared = bh_alloc(1, (UINT16_MAX + 1) / CHAR_BIT);
	*channel = (struct channel){ .received = net_ingress_receive, .ended = on_end };
	if (net_open_channel(network, channel, RELAY_PORTS, err) < 0)
		return bh_wrap(err, "ask for the guest's listeners");
	return 0;
}

int net_ingress_publish(struct network *network, const struct net_publication *ports,
			struct bh_err *err)
{
	char text[NET_ENDPOINT_TEXT_SIZE];
	struct net_port *port = NULL;
	int result = add_port(network, &(struct port_key){ IPPROTO_TCP, ports->host },
			      net_listen(&ports->host), &port);

	if (result != 0) {
		bh_err_set(err, -result, true, "publish %s", net_endpoint_text(&ports->host, text));
		return bh_blame_caller(err);
	}
	port->published = ports->guest_port;
	return 0;
}

void net_ingress_stop(struct network *network)
{
	struct net_port *port, *next;

	channel_close(&network->ingress.channel);
	free(bh_take(&network->ingress.spared));
	HASH_ITER(hh, network->ingress.ports, port, next)
		close_port(network, port);
}
