/*
 * Copies a network namespace's nftables to another kernel, as a batch of netlink requests. Docker's
 * rules for its resolver are left out, since the agent carries those queries by itself.
 */
#pragma once

#include "net/netlink.h"

/*
 * Appends the requests that make the namespace's tables. removal gets those that take them away
 * again, whether or not they exist. Both stay empty if no table has any effect.
 */
int net_nftables_read(struct mnl_socket *netfilter, struct bh_buf *out, struct bh_buf *removal,
		      struct bh_err *err);

/* Makes such requests in the calling thread's namespace, in one transaction. */
int net_nftables_apply(const void *requests, size_t size, struct bh_err *err);
