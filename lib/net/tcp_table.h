/* The TCP sockets of the calling thread's network namespace, as /proc lists them. */
#pragma once

#include "net/endpoint.h"

struct net_tcp_socket {
	struct net_endpoint local, remote;
	unsigned state;		 /* TCP_ESTABLISHED and so on */
	uint32_t unacknowledged; /* bytes, sent or not. A FIN counts as one */
	bool has_file;		 /* false before it is accepted, and after it is closed */
};

/* Visits the sockets of one family, the listeners first, until visit returns false. */
void net_tcp_table_read(int family, bool (*visit)(const struct net_tcp_socket *, void *context),
			void *context);
