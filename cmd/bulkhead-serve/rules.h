/* A sandbox's network rules: the operator's, less what its tenant takes away. */
#pragma once

#include "base/err.h"
#include "policy/policy.pb-c.h"
#include "policy/rule.h"
#include "protocol/served.pb-c.h"

/* Refuses rules that are malformed, too many, or of a kind that is not built. */
int rules_check(const Serve__Network *network, struct bh_err *err);

/* Returns the policy for a sandbox whose rules are checked. The caller frees it. */
Policy__File *rules_policy(const Policy__File *operators, const Serve__Network *network);

/* Denies an address of the host's, if a rule that was not written for it alone would allow it. */
void rules_shield(Policy__File *operators, const struct policy_address *address);

/* Does so for each address that the host has. */
int rules_shield_host(Policy__File *operators, struct bh_err *err);
