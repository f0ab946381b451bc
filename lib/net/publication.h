/* A port of the host's that leads to one of a guest's. */
#pragma once

#include "net/endpoint.h"

struct net_publication {
	struct net_endpoint host;
	uint16_t guest_port;
};

/* [[ADDRESS:]HOST_PORT:]PORT, with an IPv6 address in brackets. The address is 127.0.0.1 by
 * default. */
int net_publication_parse(const char *text, struct net_publication *out, struct bh_err *err);
