/* The listening TCP sockets of the calling thread's network namespace. */
#pragma once

#include "net/endpoint.h"

#define NET_LISTENERS_MAX 256

/* A list of listeners. It has a fixed size, so that the guest can send it as it is. */
struct net_listeners {
	uint32_t count;
	struct net_endpoint items[NET_LISTENERS_MAX];
};

/* Lists the listeners, up to the limit. One on "::" also counts as one on 0.0.0.0. */
void net_listeners_read(struct net_listeners *out);

/* Adds an endpoint. Returns false if it is there already, or if there is no room. */
bool net_listeners_add(struct net_listeners *listeners, struct net_endpoint endpoint);
bool net_listeners_contain(const struct net_listeners *listeners,
			   const struct net_endpoint *endpoint);

/* Whether a list that came from the guest is well formed. */
bool net_listeners_are_valid(const struct net_listeners *listeners);
