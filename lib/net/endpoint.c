#include "net/endpoint.h"

#include <arpa/inet.h>
#include <stdio.h>

#define MAPPED_OFFSET 12

struct net_endpoint net_endpoint_make(int family, const void *address, uint16_t port)
{
	struct net_endpoint endpoint = { .port = port };

	if (family == AF_INET6) {
		memcpy(&endpoint.address, address, sizeof(endpoint.address));
	} else {
		endpoint.address.s6_addr16[5] = 0xffff;
		memcpy(endpoint.address.s6_addr + MAPPED_OFFSET, address, sizeof(struct in_addr));
	}
	return endpoint;
}

struct net_endpoint net_endpoint_ipv4(uint32_t host_order_address, uint16_t port)
{
	struct in_addr address = { htonl(host_order_address) };

	return net_endpoint_make(AF_INET, &address, port);
}

struct net_endpoint net_endpoint_from_sockaddr(const struct sockaddr *address)
{
	const struct sockaddr_in6 *in6 = (const void *)address;
	const struct sockaddr_in *in = (const void *)address;

	if (address->sa_family == AF_INET6)
		return net_endpoint_make(AF_INET6, &in6->sin6_addr, ntohs(in6->sin6_port));
	return net_endpoint_make(AF_INET, &in->sin_addr, ntohs(in->sin_port));
}

socklen_t net_endpoint_to_sockaddr(const struct net_endpoint *endpoint, union net_sockaddr *out)
{
	if (net_endpoint_family(endpoint) == AF_INET6) {
		out->in6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
						  .sin6_port = htons(endpoint->port),
						  .sin6_addr = endpoint->address };
		return sizeof(out->in6);
	}
	out->in = (struct sockaddr_in){ .sin_family = AF_INET,
					.sin_port = htons(endpoint->port),
					.sin_addr = { endpoint->address.s6_addr32[3] } };
	return sizeof(out->in);
}

int net_endpoint_family(const struct net_endpoint *endpoint)
{
	return IN6_IS_ADDR_V4MAPPED(&endpoint->address) ? AF_INET : AF_INET6;
}

bool net_endpoint_is_loopback(const struct net_endpoint *endpoint)
{
	if (net_endpoint_family(endpoint) == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&endpoint->address);
	return endpoint->address.s6_addr[MAPPED_OFFSET] == IN_LOOPBACKNET;
}

const char *net_address_text(const struct net_endpoint *endpoint, char out[static INET6_ADDRSTRLEN])
{
	int family = net_endpoint_family(endpoint);

	return inet_ntop(family,
			 endpoint->address.s6_addr + (family == AF_INET ? MAPPED_OFFSET : 0), out,
			 INET6_ADDRSTRLEN);
}

const char *net_endpoint_text(const struct net_endpoint *endpoint,
			      char out[static NET_ENDPOINT_TEXT_SIZE])
{
	char address[INET6_ADDRSTRLEN];

	snprintf(out, NET_ENDPOINT_TEXT_SIZE,
		 net_endpoint_family(endpoint) == AF_INET ? "%s:%hu" : "[%s]:%hu",
		 net_address_text(endpoint, address), (uint16_t)endpoint->port);
	return out;
}

struct net_endpoint net_socket_name(int fd)
{
	union net_sockaddr name = { 0 };

	getsockname(fd, &name.any, &(socklen_t){ sizeof(name) });
	return net_endpoint_from_sockaddr(&name.any);
}

int net_socket_ends(int fd, struct net_endpoint *local, struct net_endpoint *remote)
{
	union net_sockaddr near = { 0 }, far = { 0 };

	if (getsockname(fd, &near.any, &(socklen_t){ sizeof(near) }) < 0 ||
	    getpeername(fd, &far.any, &(socklen_t){ sizeof(far) }) < 0)
		return -errno;
	*local = net_endpoint_from_sockaddr(&near.any);
	*remote = net_endpoint_from_sockaddr(&far.any);
	return 0;
}

int net_socket(const struct net_endpoint *endpoint, int type)
{
	int fd = socket(net_endpoint_family(endpoint), type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	return fd < 0 ? -errno : fd;
}

int net_open_bound(const struct net_endpoint *endpoint, int type, bool reused)
{
	bh_auto(bh_closep) int fd = net_socket(endpoint, type);

	if (fd < 0)
		return fd;
	net_set_option(fd, SOL_SOCKET, SO_REUSEADDR, reused);
	if (net_endpoint_family(endpoint) == AF_INET6)
		net_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	return net_bind(fd, endpoint) ?: bh_take_fd(&fd);
}

int net_listen(const struct net_endpoint *endpoint)
{
	bh_auto(bh_closep) int fd = net_open_bound(endpoint, SOCK_STREAM, true);

	if (fd < 0)
		return fd;
	return listen(fd, SOMAXCONN) < 0 ? -errno : bh_take_fd(&fd);
}

int net_dial(const struct net_endpoint *endpoint, int type)
{
	bh_auto(bh_closep) int fd = net_socket(endpoint, type);
	int result = fd < 0 ? fd : net_connect(fd, endpoint);

	return result < 0 ? result : bh_take_fd(&fd);
}

int net_accept(int listener_fd, struct net_endpoint *local, struct net_endpoint *remote)
{
	union net_sockaddr far = { 0 };
	int fd = accept4(listener_fd, &far.any, &(socklen_t){ sizeof(far) },
			 SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0)
		return -errno;
	net_reset_on_close(fd, true);
	*local = net_socket_name(fd);
	*remote = net_endpoint_from_sockaddr(&far.any);
	return fd;
}

void net_reset_on_close(int fd, bool reset)
{
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = reset },
		   sizeof(struct linger));
}

int net_bind(int fd, const struct net_endpoint *endpoint)
{
	union net_sockaddr address;
	socklen_t size = net_endpoint_to_sockaddr(endpoint, &address);

	return bind(fd, &address.any, size) < 0 ? -errno : 0;
}

int net_connect(int fd, const struct net_endpoint *endpoint)
{
	union net_sockaddr address;
	socklen_t size = net_endpoint_to_sockaddr(endpoint, &address);

	return connect(fd, &address.any, size) < 0 && errno != EINPROGRESS ? -errno : 0;
}

int net_set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) < 0 ? -errno : 0;
}

int net_get_option(int fd, int level, int name)
{
	int value = 0;

	getsockopt(fd, level, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

int net_connect_result(int fd)
{
	int error = 0;

	if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) }) < 0)
		return -errno;
	return -error;
}
