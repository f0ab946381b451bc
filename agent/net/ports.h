/* The guest's end of relay/ports.h: it keeps a port open on the host's side for each of ours. */
#pragma once

#include "relay/ports.h"

/* Takes the channel's stream, and from then on follows the guest's sockets. With -1 that ends. */
void ports_connect(int stream_fd);

/* Makes it follow UDP sockets too. */
int ports_follow_udp(struct bh_err *err);

/* Receives the host's answer: 0 or an errno, and for a probe the port. */
typedef void ports_answer_fn(void *context, int error, uint16_t port);

/* Each calls answer, now or later. A port is closed again once the guest has no socket on it. */
void ports_open(struct port_key key, unsigned flags, ports_answer_fn *answer, void *context);
void ports_probe(struct port_key key, ports_answer_fn *answer, void *context);

/* Sends a datagram, unless too many are waiting. */
void ports_send(struct port_key key, struct net_endpoint remote, const void *payload, size_t size);
