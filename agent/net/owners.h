/* Finds out in which cgroup each closed TCP socket was made, which /proc does not say. */
#pragma once

#include "net/endpoint.h"

struct net_owner {
	struct net_endpoint local, remote;
	uint64_t cgroup; /* the inode number of its folder */
};

/*
 * Visits the sockets whose FIN is not yet acknowledged. The first call is slow, since the kernel
 * loads two modules for it. Without them it visits nothing.
 */
void net_owners_read(void (*visit)(const struct net_owner *owner, void *context), void *context);
