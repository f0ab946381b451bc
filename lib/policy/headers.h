/* The headers that the gate sets on HTTPS requests: a policy's secrets, and a tenant's own. */
#pragma once

#include "policy/policy.h"

/* Whether the gate needs a certificate authority, which the guest must then trust. */
bool policy_needs_authority(const struct policy *policy);

/*
 * Returns the headers for a host, which may be none, for the caller to free. They are the secrets,
 * and then those headers of the tenant's closest rule that have other names.
 */
Policy__HostHeaders *policy_headers(const struct policy *policy, const char *name, uint16_t port);

/* Finds a header by its name, in any letter case. Returns NULL if there is none. */
Policy__Header *policy_headers_find(const Policy__HostHeaders *list, const char *name);

/* Adds a header, unless the list has one of that name. */
void policy_headers_add(Policy__HostHeaders *list, const char *name, const char *value);

/* Refuses a name that is malformed, or that the gate relies on. */
int policy_header_check_name(const char *name, struct bh_err *err);
