/* The user, groups and capabilities of a process. Create and exec both come through here. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

/*
 * Sets the user, groups and capabilities. Without no_new_privs, loading a seccomp filter takes
 * CAP_SYS_ADMIN, which therefore stays permitted. execve drops it: what a program gets never
 * depends on what was permitted before, except under no_new_privs.
 */
int credentials_apply(const Oci__Process *process, struct bh_err *err);

/*
 * Makes CAP_SYS_ADMIN effective if the filter needs it. Only loading the filter and execve may
 * follow.
 */
int credentials_allow_seccomp(const Oci__Process *process, struct bh_err *err);
