/* What a process's spec says about it apart from its credentials: limits, priorities, policies. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

/* Sets the attributes that need the guest's root or its /proc. is_init is false for an exec. */
int attributes_grant(const Oci__Process *process, const Oci__Linux *config, bool is_init,
		     struct bh_err *err);

/* Sets the umask and the final rlimits, which would hamper the building of the container. */
int attributes_restrict(const Oci__Process *process, struct bh_err *err);
