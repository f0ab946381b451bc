/* The interfaces of the calling thread's network namespace. */
#pragma once

#include <net/ethernet.h>
#include <net/if.h>

#include "net/netlink.h"

/* Our taps are named with it and a number. */
#define NET_TAP_PREFIX "bulkhead"

struct net_link {
	uint32_t index;
	char name[IF_NAMESIZE];
	uint16_t type; /* ARPHRD_* */
	uint8_t address[ETH_ALEN];
	uint32_t mtu;
	bool up;
	bool enslaved; /* to a bridge or a bond */
	bool is_veth;
};

struct net_links {
	size_t count;
	struct net_link *items;
};

int net_links_read(struct mnl_socket *netlink, struct net_links *out, struct bh_err *err);
void net_links_free(struct net_links *links);
const struct net_link *net_links_find(const struct net_links *links, uint32_t index);

/*
 * Makes a tap that is up, sends nothing of its own, and starts each frame with a virtio header.
 * Returns its non-blocking descriptor; the tap goes when that is closed.
 */
int net_tap_open(struct mnl_socket *netlink, uint32_t *index, struct bh_err *err);

/* Has a link take every multicast frame, until the returned descriptor is closed. */
int net_link_take_multicast(uint32_t index, struct bh_err *err);
