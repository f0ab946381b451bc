/* Connects to where a permit leads, directly or through the host's proxy. */
#include <poll.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "gate.h"

#define PROXY_ADDRESSES_MAX 8
#define PROXY_DIAL_MS 5000 /* for each address but the last */

struct proxies gate_proxies;

static int dial(struct relay_socket *socket, const struct net_endpoint *to, int timeout_ms)
{
	int fd = net_dial(to, SOCK_STREAM);
	int result;

	bh_closep(&socket->fd);
	if (fd < 0)
		return fd;
	relay_socket_init(socket, fd);
	result = bh_wait_fd(fd, POLLOUT, timeout_ms);
	return result < 0 ? result : relay_socket_dial_result(socket);
}

static int dial_proxy(const struct proxy *proxy, struct relay_socket *socket, struct bh_err *err)
{
	struct net_endpoint addresses[PROXY_ADDRESSES_MAX];
	size_t count;
	int result = -1;

	if (proxy->problem)
		return bh_refuse(err, EINVAL, "%s", proxy->problem);
	count = names_find(proxy->host, addresses, bh_countof(addresses));
	if (count == 0)
		return bh_refuse(err, EHOSTUNREACH, "its name does not resolve");
	for (size_t i = 0; i < count && result < 0; i++) {
		addresses[i].port = proxy->port;
		result = dial(socket, &addresses[i],
			      i + 1 < count ? PROXY_DIAL_MS : RELAY_TIMEOUT_MS);
	}
	return result < 0 ? bh_fail(err, -result, "connect") : 0;
}

int route_blame_proxy(const struct route *route, struct bh_err *err)
{
	const struct proxy *proxy = route->proxy;

	err->code = EPROTO;
	if (proxy->problem)
		return bh_wrap(err, "the host's %s", proxy->variable);
	return bh_wrap(err, "the proxy %s:%u in the host's %s", proxy->host, proxy->port,
		       proxy->variable);
}

void route_aim(struct route *route, const struct permit *permit, const char *name)
{
	char address[NET_ENDPOINT_TEXT_SIZE];
	/* An allowed address takes any name, but the proxy would go by the name. */
	bool is_named = name && name[0] &&
			(!permit->by_address || names_lead_to(name, &permit->to.address));

	/* A hostile name server can give us a public address, and the proxy a private one. */
	route->withholds_name = is_named && !decide_may_pass_name(name, permit->to.port);
	if (is_named && !route->withholds_name)
		snprintf(route->target, sizeof(route->target), "%s:%u", name, permit->to.port);
	else
		snprintf(route->target, sizeof(route->target), "%s",
			 net_endpoint_text(&permit->to, address));
	snprintf(route->origin, sizeof(route->origin), "http://%.*s",
		 (int)(strrchr(route->target, ':') - route->target), route->target);
}

static int ask_for_tunnel(const struct route *route, struct channel *server, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf request = { 0 }, answer = { 0 };
	int result = -EAGAIN;
	uint8_t byte;

	proxy_write_connect(route->proxy, route->target, &request);
	channel_write_all(server, request.data, request.size);
	/* What follows the head is the server's, so no more than that is read. */
	while (result == -EAGAIN) {
		if (channel_read_all(server, &byte, 1) < 0)
			return bh_refuse(err, EPROTO, "it did not answer");
		bh_buf_append(&answer, &byte, 1);
		result = proxy_read_answer(&answer, err);
	}
	return result;
}

int route_open_tunnel(struct route *route, struct channel *server, struct bh_err *err)
{
	route->awaits_request = false;
	if (ask_for_tunnel(route, server, err) == 0)
		return 0;
	if (route->withholds_name)
		bh_err_prepend(
			err,
			"asked for %s, since the rule * and denials of addresses cannot be checked by name",
			route->target);
	return route_blame_proxy(route, err);
}

static const struct proxy *choose_proxy(const struct permit *permit)
{
	return proxies_choose(&gate_proxies, permit->name,
			      permit->is_unresolved ? NULL : &permit->to.address, permit->to.port);
}

static int open_through_proxy(struct route *route, const struct permit *permit,
			      struct channel *server, struct bh_err *err)
{
	if (dial_proxy(route->proxy, server->socket, err) < 0)
		return route_blame_proxy(route, err);
	/* In a request that it forwards, a proxy would put the address in place of the Host. */
	route->awaits_request = permit->to.port == PROXY_HTTP_PORT && !route->withholds_name;
	return route->awaits_request ? 0 : route_open_tunnel(route, server, err);
}

int route_open(struct route *route, const struct permit *permit, struct channel *server)
{
	uint16_t port = permit->to.port;
	struct bh_err err;

	*route = (struct route){ choose_proxy(permit) };
	route_aim(route, permit, permit->name);
	if (!route->proxy && permit->is_unresolved)
		return -EHOSTUNREACH;
	if (!route->proxy)
		return dial(server->socket, &permit->to, RELAY_TIMEOUT_MS);
	if (open_through_proxy(route, permit, server, &err) == 0)
		return 0;
	/* The host's own ssh and psql ignore the proxy, which often serves only the web's ports. */
	route->proxy = NULL;
	if (port != PROXY_HTTP_PORT && port != PROXY_HTTPS_PORT && !permit->is_unresolved &&
	    dial(server->socket, &permit->to, RELAY_TIMEOUT_MS) == 0)
		return 0;
	decide_report(permit, GATE__EVENT__KIND__CONNECT, &err);
	return -ECONNREFUSED;
}

bool route_suits(const struct route *route, const struct permit *permit)
{
	struct route other = { choose_proxy(permit) };

	route_aim(&other, permit, permit->name);
	return (!route->proxy && !other.proxy) || bh_streq(route->target, other.target);
}
