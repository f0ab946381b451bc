/* A container's host name and domain name, as the host's UTS namespaces hold them. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

/* If the spec joins a UTS namespace by path and has no host name, it takes the names there. */
int uts_inherit_names(Oci__Spec *spec, struct bh_err *err);

/* Gives a process's UTS namespace the host and domain name that the container starts with. */
int uts_set_names(int pidfd, const Oci__Spec *spec, struct bh_err *err);
