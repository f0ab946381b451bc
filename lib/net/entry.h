/*
 * An entry is an address, a route, a rule or a fixed neighbour, kept as the netlink request that
 * adds it. So every attribute that the host's kernel reports reaches the guest's, known to us or
 * not, and two entries are the same if their bytes are.
 */
#pragma once

#include "net/netlink.h"

/*
 * Appends the namespace's entries to out, addresses first. What a kernel makes by itself, and what
 * changes with time, is left out.
 */
int net_entries_read(struct mnl_socket *netlink, struct bh_buf *out, struct bh_err *err);

/* Appends an entry for each address that is not link-local, moved to the loopback interface. */
int net_entries_read_as_loopback(struct mnl_socket *netlink, struct bh_buf *out,
				 struct bh_err *err);

/*
 * The table that leads what a gated guest sends to lo, with the source address that its route has.
 */
#define NET_CAUGHT_TABLE 101

/*
 * Appends the addresses and the plain routes of the main table, for a guest that shows them but
 * sends nothing through them. Each route has a twin in NET_CAUGHT_TABLE.
 */
int net_entries_read_for_show(struct mnl_socket *netlink, struct bh_buf *out, struct bh_err *err);

/* Says whether any of these entries gives a link an address that is not link-local. */
bool net_entries_address_link(const struct bh_buf *entries, uint32_t link);

/* Gives the index that a link has on the other side, or 0 if it is not there. */
typedef uint32_t net_link_map(const void *context, uint32_t index);

/* Rewrites every link index in an entry. False if one of its links is not there. */
bool net_entry_map_links(struct nlmsghdr *entry, net_link_map *map, const void *context);

/* Turns an entry into the request that removes it. */
void net_entry_invert(struct nlmsghdr *entry);

/* Returns "address", "route", "rule" or "neighbour". */
const char *net_entry_kind(const struct nlmsghdr *entry);
