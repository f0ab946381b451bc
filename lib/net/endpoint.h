/* An IP address and a port, of either family, and sockets on them. */
#pragma once

#include <netinet/in.h>

#include "base/err.h"

struct net_endpoint {
	struct in6_addr address; /* IPv4 is mapped: ::ffff:a.b.c.d */
	uint32_t port;		 /* wider than it needs, so that the structure has no padding */
};

union net_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* Where Docker's resolver listens in a container's namespace. */
#define NET_RESOLVER_ADDRESS 0x7f00000b

#define NET_ENDPOINT_TEXT_SIZE (INET6_ADDRSTRLEN + sizeof("[]:65535"))

/* Makes an endpoint. address has 4 bytes for AF_INET and 16 for AF_INET6. */
struct net_endpoint net_endpoint_make(int family, const void *address, uint16_t port);
struct net_endpoint net_endpoint_ipv4(uint32_t host_order_address, uint16_t port);
struct net_endpoint net_endpoint_from_sockaddr(const struct sockaddr *address);
socklen_t net_endpoint_to_sockaddr(const struct net_endpoint *endpoint, union net_sockaddr *out);

int net_endpoint_family(const struct net_endpoint *endpoint);
bool net_endpoint_is_loopback(const struct net_endpoint *endpoint);

static inline bool net_endpoint_equal(const struct net_endpoint *a, const struct net_endpoint *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

const char *net_address_text(const struct net_endpoint *endpoint,
			     char out[static INET6_ADDRSTRLEN]);

/* Formats an endpoint as "10.0.0.1:80" or "[::1]:80". */
const char *net_endpoint_text(const struct net_endpoint *endpoint,
			      char out[static NET_ENDPOINT_TEXT_SIZE]);

/* Returns the port to which a socket is bound, with its address. */
struct net_endpoint net_socket_name(int fd);

/* Reads the two ends of a connected socket. Returns 0 or -errno. */
int net_socket_ends(int fd, struct net_endpoint *local, struct net_endpoint *remote);

/* These return a non-blocking, close-on-exec socket, or -errno. */
int net_socket(const struct net_endpoint *endpoint, int type);
int net_listen(const struct net_endpoint *endpoint);
/* An IPv6 socket leaves the port of IPv4 alone. reused is SO_REUSEADDR. */
int net_open_bound(const struct net_endpoint *endpoint, int type, bool reused);
/*
 * Starts to connect a new socket, and returns it or -errno. The connection may still be in
 * progress.
 */
int net_dial(const struct net_endpoint *endpoint, int type);

/* Takes a TCP connection, even one that has been reset. Closing it resets it. */
int net_accept(int listener_fd, struct net_endpoint *local, struct net_endpoint *remote);

/* Chooses whether closing a TCP socket resets its connection, or ends it cleanly. */
void net_reset_on_close(int fd, bool reset);

/* These return 0 or -errno. */
int net_bind(int fd, const struct net_endpoint *endpoint);
int net_connect(int fd, const struct net_endpoint *endpoint);
int net_set_option(int fd, int level, int name, int value);
/* Returns the value of an option, or 0. */
int net_get_option(int fd, int level, int name);
/* Returns how a connection that was in progress ended, once its socket is writable. */
int net_connect_result(int fd);
