/*
 * Joins an interface to a tap with tc, so that a guest behind the tap takes the interface's place.
 *
 * The host side keeps its addresses, and programs there still make connections: dockerd asks its
 * upstream resolvers from inside the namespace. Their source ports come from a reserved range,
 * which the redirect leaves on the host side and the guest never picks.
 */
#pragma once

#include "net/netlink.h"

/*
 * The reserved ports lie above the default ephemeral ones, and are aligned so that one mask matches
 * them.
 */
#define NET_RESERVED_PORT_FIRST 62464
#define NET_RESERVED_PORT_COUNT 1024
#define NET_RESERVED_PORT_LAST (NET_RESERVED_PORT_FIRST + NET_RESERVED_PORT_COUNT - 1)

/* The namespace's ephemeral ports before they were reserved. { 0 } if they are not known. */
struct net_port_range {
	uint16_t first, last;
};

/*
 * Joins a link to a tap, in place of any redirect that it has. A failure leaves none. It records
 * previous in the filter, for net_redirect_read_ports.
 */
int net_redirect_add(struct mnl_socket *netlink, uint32_t link, uint32_t tap,
		     const struct net_port_range *previous, struct bh_err *err);

/*
 * Reads the range that a link's redirect records, if it has one, as after a supervisor was killed.
 */
void net_redirect_read_ports(struct mnl_socket *netlink, uint32_t link,
			     struct net_port_range *previous);

/* Removes a link's redirect, and returns whether it had one. The tap's half goes with the tap. */
bool net_redirect_remove(struct mnl_socket *netlink, uint32_t link);

/*
 * If the link has a redirect, leaves a TCP port on the host side too, for as long as the redirect
 * lasts: connections outlive the listener that took them.
 */
void net_redirect_spare_port(struct mnl_socket *netlink, uint32_t link, uint16_t port);

int net_ports_reserve(struct net_port_range *previous, struct bh_err *err);

/* If the ports are reserved, goes back to previous, or to the kernel's default if that is empty. */
void net_ports_restore(const struct net_port_range *previous);
