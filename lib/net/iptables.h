/*
 * Copies a network namespace's tables of the legacy iptables to another kernel. Docker's rules for
 * its resolver are disabled, since the agent carries those queries by itself.
 */
#pragma once

#include "base/err.h"
#include "protocol/network.pb-c.h"

/*
 * Adds to a firewall the tables that have any effect, and those that an earlier one has. That may
 * be NULL.
 */
int net_iptables_read(Net__Firewall *firewall, const Net__Firewall *earlier, struct bh_err *err);

/* Replaces a table in the calling thread's namespace. */
int net_iptables_apply(const Net__LegacyTable *table, struct bh_err *err);
