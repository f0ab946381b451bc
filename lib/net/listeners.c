#include "net/listeners.h"

#include <netinet/tcp.h>
#include <stdio.h>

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

/* A line is "0: 0100007F:0050 00000000:0000 0A ...": each word of an address is in host order. */
static bool parse_listener(const char *line, int family, struct net_endpoint *out)
{
	char address[33], port[5], state[3];
	uint32_t words[4] = { 0 };

	if (sscanf(line, "%*s %32[0-9A-F]:%4s %*s %2s", address, port, state) != 3 ||
	    strtoul(state, NULL, 16) != TCP_LISTEN)
		return false;
	for (size_t i = strlen(address) / 8; i-- > 0;) {
		words[i] = strtoul(address + 8 * i, NULL, 16);
		address[8 * i] = '\0';
	}
	*out = net_endpoint_make(family, words, strtoul(port, NULL, 16));
	return true;
}

static void read_table(const char *path, int family, struct net_listeners *out)
{
	FILE *table = fopen(path, "re");
	struct net_endpoint endpoint;
	char line[256];

	if (!table)
		return;
	/* After the heading come the listeners, and then everything else. */
	if (fgets(line, sizeof(line), table)) {
		while (fgets(line, sizeof(line), table) &&
		       parse_listener(line, family, &endpoint)) {
			net_listeners_add(out, endpoint);
			if (IN6_IS_ADDR_UNSPECIFIED(&endpoint.address))
				net_listeners_add(out,
						  net_endpoint_ipv4(INADDR_ANY, endpoint.port));
		}
	}
	fclose(table);
}

void net_listeners_read(struct net_listeners *out)
{
	*out = (struct net_listeners){ 0 };
	read_table("/proc/thread-self/net/tcp", AF_INET, out);
	read_table("/proc/thread-self/net/tcp6", AF_INET6, out);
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
