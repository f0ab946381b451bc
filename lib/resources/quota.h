/*
 * A container's quota: all the resources that were ever set for it, as one oci.Resources in which
 * memory and cpu are always present. Nothing here touches the system. Results are the caller's, for
 * bh_message_free.
 */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

/* Returns a quota with nothing set. */
Oci__Resources *quota_new(void);

/*
 * Makes the quota that results from changes, which may be NULL. As in runc, a zero changes nothing,
 * and neither do device rules. The keys of unified that size a guest become their typed fields.
 */
int quota_merge(const Oci__Resources *quota, const Oci__Resources *changes, Oci__Resources **out,
		struct bh_err *err);

/* Returns the same limits, with "none" spelled out, so that applying them undoes a later quota. */
Oci__Resources *quota_for_undo(const Oci__Resources *quota);

/* Returns what the guest's cgroup enforces. cpus is in the guest's numbers, or NULL. */
Oci__Resources *quota_for_guest(const Oci__Resources *quota, const char *cpus);

/* Returns the CPU and I/O limits for the host's cgroup. */
Oci__Resources *quota_for_host(const Oci__Resources *quota);
