#include "net/listeners.h"

#include <netinet/tcp.h>

#include "net/tcp_table.h"

bool net_listeners_contain(const struct net_listeners *listeners,
			   const struct net_endpoint *endpoint)
{
	for (uint32_t i = 0; i < listeners->count; i++)
		if (net_endpoint_equal(&listeners->items[i], endpoint))
			return true;
	return false;
}

bool net_listeners_add(struct net_listeners *listeners, struct net_endpoint endpoint)
{
	if (listeners->count == NET_LISTENERS_MAX || net_listeners_contain(listeners, &endpoint))
		return false;
	listeners->items[listeners->count++] = endpoint;
	return true;
}

static bool add_listener(const struct net_tcp_socket *socket, void *out)
{
	if (socket->state != TCP_LISTEN)
		return false;
	net_listeners_add(out, socket->local);
	if (IN6_IS_ADDR_UNSPECIFIED(&socket->local.address))
		net_listeners_add(out, net_endpoint_ipv4(INADDR_ANY, socket->local.port));
	return true;
}

void net_listeners_read(struct net_listeners *out)
{
	*out = (struct net_listeners){ 0 };
	net_tcp_table_read(AF_INET, add_listener, out);
	net_tcp_table_read(AF_INET6, add_listener, out);
}

bool net_listeners_are_valid(const struct net_listeners *listeners)
{
	if (listeners->count > NET_LISTENERS_MAX)
		return false;
	for (uint32_t i = 0; i < listeners->count; i++)
		if (listeners->items[i].port == 0 || listeners->items[i].port > UINT16_MAX)
			return false;
	return true;
}
