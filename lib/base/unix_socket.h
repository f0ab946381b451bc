/* Addresses of unix sockets, whose paths must be short. Each goes through a descriptor. */
#pragma once

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

/* Names a socket in a folder, or with "" the socket that fd itself is an O_PATH descriptor of. */
static inline struct sockaddr_un bh_unix_address_at(int fd, const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d%s%s", fd,
		 *name ? "/" : "", name);
	return address;
}
