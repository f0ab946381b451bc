#include "net/publication.h"

#include <arpa/inet.h>

#include "base/alloc.h"

/* Cuts the last field off, and returns it as a port, or 0. *text is NULL after the first field. */
static uint16_t take_port(char **text)
{
	char *colon = strrchr(*text, ':');
	const char *digits = colon ? colon + 1 : bh_take(text);
	unsigned long port = strtoul(digits, NULL, 10);

	if (colon)
		*colon = '\0';
	return digits[strspn(digits, "0123456789")] || port > UINT16_MAX ? 0 : (uint16_t)port;
}

static bool parse_address(char *text, uint16_t port, struct net_endpoint *out)
{
	int family = text[0] == '[' && bh_streq(strchr(text, ']'), "]") ? AF_INET6 : AF_INET;
	struct in6_addr address;

	if (family == AF_INET6)
		*strchr(text++, ']') = '\0';
	if (inet_pton(family, text, &address) != 1)
		return false;
	*out = net_endpoint_make(family, &address, port);
	return true;
}

int net_publication_parse(const char *text, struct net_publication *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = bh_strdup(text);
	char *rest = copy;
	uint16_t guest_port = take_port(&rest), host_port = rest ? take_port(&rest) : guest_port;

	*out = (struct net_publication){ net_endpoint_ipv4(INADDR_LOOPBACK, host_port),
					 guest_port };
	if (!guest_port || !host_port || (rest && !parse_address(rest, host_port, &out->host)))
		return bh_refuse(err, EINVAL,
				 "\"%s\" is not PORT, HOST_PORT:PORT or ADDRESS:HOST_PORT:PORT",
				 text);
	return 0;
}
