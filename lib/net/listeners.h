/* The listening TCP sockets of the calling thread's network namespace. */
#pragma once

#include "net/endpoint.h"

#define NET_LISTENERS_MAX 256

/* It has a fixed size, so that the guest can send it as it is. */
struct net_listeners {
	uint32_t count;
	struct net_endpoint items[NET_LISTENERS_MAX];
};

/* A listener on "::" also counts as one on 0.0.0.0. Those past the limit are left out. */
void net_listeners_read(struct net_listeners *out);

/* False if it is there already, or if there is no room. */
bool net_listeners_add(struct net_listeners *listeners, struct net_endpoint endpoint);
bool net_listeners_contain(const struct net_listeners *listeners,
			   const struct net_endpoint *endpoint);

/* For a list that came from the guest. */
bool net_listeners_are_valid(const struct net_listeners *listeners);
