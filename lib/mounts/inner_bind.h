/*
 * Binds whose source lies in the container's own root. Mounts apply in order, so such a bind shows
 * what the earlier ones have put there, although the host's folder shows none of that.
 */
#pragma once

#include "oci/oci.pb-c.h"

/* Points each at the source of the earlier mount, and repeats the earlier mounts beneath it. */
void inner_binds_resolve(Oci__Spec *spec, const char *bundle);
