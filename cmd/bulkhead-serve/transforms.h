/* E2B's network.rules: the headers that a tenant has the gate set. No error holds a value. */
#pragma once

#include "policy/policy.h"
#include "protocol/served.pb-c.h"

/* operators is optional, and has its secrets read. A rule may not replace one of those. */
int transforms_check(const Serve__HostRulesEntry *entry, const struct policy *operators,
		     struct bh_err *err);

/* Returns a checked entry as the gate takes it. The caller frees that. */
Policy__HostHeaders *transforms_flatten(const Serve__HostRulesEntry *entry);
