/*
 * Listens on the host side wherever the guest listens, and relays what connects. In gated mode
 * every connection to the guest comes this way. In direct mode, only those made from inside the
 * namespace do, as kubectl port-forward's are. The guest's reports are hostile.
 */
#include <utlist.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "network/internal.h"

struct net_port {
	struct network *network;
	struct net_endpoint endpoint;
	struct bh_watch watch; /* with no descriptor if the address was taken */
	uint16_t published;    /* the guest's port, if it is open by request and not by a report */
	struct net_port *next;
};

static int connect_to_agent(struct network *network, struct bh_err *err)
{
	uint32_t port = RELAY_HOST_PORT_FIRST + network->ingress.streams++ % RELAY_HOST_PORT_COUNT;

	return vm_connect(network->config.vm, port, RELAY_PORT, false, err);
}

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
		stream_fd = connect_to_agent(network, &err);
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
	struct net_listeners *taken = network->ingress.taken;
	struct net_endpoint port = { .port = endpoint->port };
	struct bh_err err;

	if (!taken || net_endpoint_is_loopback(endpoint) || !net_listeners_add(taken, port) ||
	    net_links_read(network->netlink, &links, &err) < 0)
		return;
	for (size_t i = 0; i < links.count; i++)
		net_redirect_spare_port(network->netlink, links.items[i].index, endpoint->port);
}

static void open_port(struct network *network, const struct net_endpoint *endpoint)
{
	struct net_port *port = bh_new(struct net_port);
	char text[NET_ENDPOINT_TEXT_SIZE];
	int fd = net_listen(endpoint);
	struct bh_err err;

	*port = (struct net_port){ network, *endpoint, { bh_max(fd, -1), on_connection } };
	LL_PREPEND(network->ingress.ports, port);
	/* Edge-triggered, so that running out of descriptors does not make the loop spin. */
	if (fd >= 0 && bh_loop_add(network->loop, &port->watch, EPOLLIN | EPOLLET, &err) == 0)
		exempt_from_redirect(network, endpoint);
	else if (fd < 0 && network->gated && network->ingress.warnings++ < NET_LISTENERS_MAX)
		bh_warn("the container's listener on %s is not reachable from outside: %s",
			net_endpoint_text(endpoint, text), strerror(-fd));
}

static bool is_open(const struct net_ingress *ingress, const struct net_endpoint *endpoint)
{
	for (const struct net_port *port = ingress->ports; port; port = port->next)
		if (net_endpoint_equal(&port->endpoint, endpoint))
			return true;
	return false;
}

/* Closes every port that is not in wanted, which may be NULL. */
static void close_ports_but(struct network *network, const struct net_listeners *wanted)
{
	struct net_port **link = &network->ingress.ports, *port;

	while ((port = *link)) {
		if (wanted && (port->published || net_listeners_contain(wanted, &port->endpoint))) {
			link = &port->next;
			continue;
		}
		*link = port->next;
		bh_loop_close(network->loop, &port->watch);
		free(port);
	}
}

static void follow_report(struct network *network, const struct net_listeners *wanted)
{
	close_ports_but(network, wanted);
	for (uint32_t i = 0; i < wanted->count; i++)
		if (!is_open(&network->ingress, &wanted->items[i]))
			open_port(network, &wanted->items[i]);
}

static void on_report(struct bh_watch *watch, uint32_t events)
{
	struct network *network = bh_container_of(watch, struct network, ingress.reports);
	struct bh_buf *report = &network->ingress.report;
	size_t wanted = sizeof(struct net_listeners) - report->size;
	ssize_t size =
		bh_receive(watch->fd, bh_buf_reserve(report, wanted), wanted, NULL, MSG_DONTWAIT);

	if (size == -EAGAIN)
		return;
	if (size > 0)
		bh_buf_commit(report, size);
	if (size > 0 && (size_t)size < wanted)
		return;
	if (size > 0 && net_listeners_are_valid((const void *)report->data))
		follow_report(network, (const void *)report->data);
	else
		net_ingress_stop(network);
	bh_buf_free(report);
}

int net_ingress_start(struct network *network, struct bh_err *err)
{
	struct relay_request request = { .kind = RELAY_LISTENERS };
	struct bh_watch *reports = &network->ingress.reports;
	ssize_t sent;

	if (reports->fd >= 0 || network->config.no_ingress)
		return 0;
	if (network->gated && net_namespace_is_claimed())
		network->ingress.taken = bh_new(struct net_listeners);
	*reports = (struct bh_watch){ connect_to_agent(network, err), on_report };
	if (reports->fd < 0)
		return bh_wrap(err, "ask for the guest's listeners");
	sent = bh_send(reports->fd, &request, sizeof(request), NULL, MSG_DONTWAIT);
	if (sent < 0)
		return bh_fail(err, (int)-sent, "ask for the guest's listeners");
	return bh_loop_add(network->loop, reports, EPOLLIN, err);
}

int net_ingress_publish(struct network *network, const struct net_publication *ports,
			struct bh_err *err)
{
	char text[NET_ENDPOINT_TEXT_SIZE];
	int fd = net_listen(&ports->host);
	struct net_port *port;

	if (fd < 0) {
		bh_err_set(err, -fd, true, "publish %s", net_endpoint_text(&ports->host, text));
		return bh_blame_caller(err);
	}
	port = bh_new(struct net_port);
	*port = (struct net_port){ network, ports->host, { fd, on_connection }, ports->guest_port };
	LL_PREPEND(network->ingress.ports, port);
	return bh_loop_add(network->loop, &port->watch, EPOLLIN | EPOLLET, err);
}

void net_ingress_stop(struct network *network)
{
	bh_loop_close(network->loop, &network->ingress.reports);
	bh_buf_free(&network->ingress.report);
	free(bh_take(&network->ingress.taken));
	close_ports_but(network, NULL);
}
