/* The supervisor's end of the relay: its streams to the agent, and those that the guest opens. */
#include "base/fd.h"
#include "network/internal.h"
#include "protocol/annex.h"

int net_dial_agent(struct network *network, struct bh_err *err)
{
	uint32_t port = RELAY_HOST_PORT_FIRST + network->streams++ % RELAY_HOST_PORT_COUNT;

	return vm_connect(network->config.vm, port, annex_port(network->config.annex, RELAY_PORT),
			  false, err);
}

int net_open_channel(struct network *network, struct channel *channel, enum relay_kind kind,
		     struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1;
	ssize_t sent;

	if (channel->loop)
		return 0;
	fd = net_dial_agent(network, err);
	if (fd < 0)
		return fd;
	sent = bh_send(fd, &(struct relay_request){ kind }, sizeof(struct relay_request), NULL,
		       MSG_DONTWAIT);
	if (sent < 0)
		return bh_fail(err, (int)-sent, "reach the agent's relay");
	channel->loop = network->loop;
	return channel_open(channel, bh_take_fd(&fd), err);
}

int net_services_dial(struct relay_set *set, const struct relay_call *call)
{
	struct network *network = bh_container_of(set, struct network, relays);
	struct net_endpoint resolver = net_endpoint_ipv4(NET_RESOLVER_ADDRESS, RELAY_DNS_PORT);

	if (call->request.kind == RELAY_UNIX || call->request.kind == RELAY_UNIX_GONE)
		return net_bridges_dial(network, &call->request);
	/* In gated mode the gate alone decides what goes out, lookups included. */
	if (network->gated || !net_endpoint_equal(&call->request.to, &resolver))
		return -EPERM;
	return relay_dial_out(set, call);
}

void net_services_accept(struct network *network, struct bh_watch *watch)
{
	int fd = relay_accept(watch->fd);

	if (fd >= 0)
		relay_serve(&network->relays, fd);
	else if (fd == -EPIPE)
		bh_loop_close(network->loop, watch);
}

int net_services_listen(struct network *network, struct bh_watch *watch, uint32_t port,
			struct bh_err *err)
{
	if (watch->fd >= 0)
		return 0;
	watch->fd = vm_listen(network->config.vm, port, err);
	return watch->fd < 0 ? watch->fd : bh_loop_add(network->loop, watch, EPOLLIN, err);
}

static void on_resolver_stream(struct bh_watch *watch, uint32_t events)
{
	net_services_accept(bh_container_of(watch, struct network, resolver_streams), watch);
}

int net_resolver_start(struct network *network, struct bh_err *err)
{
	network->resolver_streams.ready = on_resolver_stream;
	return net_services_listen(network, &network->resolver_streams, RELAY_PORT_EGRESS, err);
}
