/* The TCP sockets of the calling thread's network namespace, as /proc lists them. */
#pragma once

#include "net/endpoint.h"

struct net_tcp_socket {
	struct net_endpoint local, remote;
	unsigned state;		 /* TCP_ESTABLISHED and so on */
	uint32_t unacknowledged; /* bytes, sent or not. A FIN counts as one */
	bool has_file;		 /* false before it is accepted, and after it is closed */
};

/* Returns false to skip the rest of a family's sockets. */
typedef bool net_table_visitor(const struct net_tcp_socket *socket, void *context);

/* Visits the sockets of each family, the listeners first. */
void net_tcp_table_read(net_table_visitor *visit, void *context);

/* Visits the UDP sockets that have a port, whose table has the same form. */
void net_udp_table_read(net_table_visitor *visit, void *context);
