/*
 * A pod's /dev/shm and its emptyDirs in memory. The caller mounts a tmpfs on the host for each, and
 * the guest makes one like it. Through the share, every page would be held and charged twice.
 */
#pragma once

#include "guest/client.h"
#include "oci/oci.pb-c.h"

/* Points the binds of such volumes at the guest's. Sets *lent if there are any, even on failure. */
int pod_volumes_lend(struct agent_client *agent, uint32_t container, Oci__Spec *spec, bool *lent,
		     struct bh_err *err);

/* Says whether a path of the host is an emptyDir, in memory or not, which is its pod's alone. */
bool pod_volume_is_empty_dir(const char *path);
