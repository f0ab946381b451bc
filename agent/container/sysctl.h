/* The spec's sysctls. Each is written, to the guest's /proc, at the moment when it can be. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

enum sysctl_stage {
	SYSCTL_GUEST,	  /* in the container's namespaces, but still as the guest's root */
	SYSCTL_IPC,	  /* as the root of the user namespace that owns the IPC namespace */
	SYSCTL_INTERFACE, /* left to the network service, since interfaces appear at start */
};

/* Returns the stage of a path that comes from oci_sysctl_path. */
enum sysctl_stage sysctl_stage_of(const char *path);

int sysctl_apply(const Oci__Spec *spec, enum sysctl_stage stage, struct bh_err *err);
