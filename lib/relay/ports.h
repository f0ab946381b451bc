/*
 * The messages of the channel that RELAY_PORTS opens. With them a guest keeps a port open on the
 * host's side for each of its own, and sends and receives datagrams there.
 */
#pragma once

#include "base/buffer.h"
#include "net/endpoint.h"

/* How many ports one guest can have open. */
#define PORTS_MAX 32768

enum port_op {
	/* From the guest. PORT_ANSWER follows each of the first two, in order. */
	PORT_OPEN = 1,
	PORT_PROBE, /* only says whether that would work; for port 0, the answer has a free one */
	PORT_CLOSE,

	/* From the host. */
	PORT_ANSWER,
	PORT_REFUSED, /* a datagram from local to remote has met this error */

	/*
	 * From either. A payload follows, which for ICMP is an echo message whose id is the local
	 * port.
	 */
	PORT_DATAGRAM,
};

enum port_flags {
	PORT_AWAITED = 1 << 0, /* a program hears of a failure */
	PORT_REUSED = 1 << 1,  /* a UDP socket has SO_REUSEADDR */
};

struct port_key {
	uint32_t protocol; /* IPPROTO_TCP, IPPROTO_UDP, or IPPROTO_ICMP for either family */
	struct net_endpoint local;
};

struct port_message {
	uint32_t op;
	uint32_t flags;
	uint32_t error;
	struct port_key key;
	struct net_endpoint remote;
};

/* Reads a message's header, and returns whether its fields are in range. */
static inline bool port_message_read(struct bh_reader *r, struct port_message *out)
{
	bh_read(r, out, sizeof(*out));
	return !r->overrun && out->key.local.port <= UINT16_MAX && out->remote.port <= UINT16_MAX &&
	       (out->key.protocol == IPPROTO_TCP || out->key.protocol == IPPROTO_UDP ||
		out->key.protocol == IPPROTO_ICMP);
}

/* Returns the key of the same port on every address of its family. */
static inline struct port_key port_key_anywhere(struct port_key key)
{
	key.local =
		net_endpoint_make(net_endpoint_family(&key.local), &in6addr_any, key.local.port);
	return key;
}
