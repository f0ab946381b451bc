/* What a policy makes of a container's spec. */
#pragma once

#include "oci/oci.pb-c.h"
#include "policy/policy.h"

/*
 * Lowers the limits in *resources to the policy's. With fill, one that is unset gets the policy's
 * too, and *resources is made if it is NULL.
 */
void restrict_resources(const struct policy *policy, Oci__Resources **resources, bool fill);

/* Sets a limit on memory if *resources, which may be NULL, has none. */
void restrict_default_memory(Oci__Resources **resources, uint32_t memory_mib);

/* Adds the secrets' placeholders, and has TLS clients trust the gate. */
void restrict_environment(const struct policy *policy, Oci__Process *process);

/*
 * Makes /etc/resolv.conf and /etc/hosts, which the gate reads, read-only. Docker keeps them across
 * a restart, so a guest could otherwise choose where its allowed names lead the next time.
 */
void restrict_resolver_files(Oci__Spec *spec);

/*
 * Does what policy_tree does, and also protects whichever of the policies, the audit logs and
 * cache_dir lie in the folder, since a later sandbox depends on those.
 */
Policy__Tree *restrict_tree(const struct policy *policy, const char *folder, bool writable,
			    const char *cache_dir);
