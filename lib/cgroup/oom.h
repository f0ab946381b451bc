/*
 * Causes a real OOM kill that harms nothing. The runc shim and conmon learn of OOM kills only from
 * the host's cgroup, and the kernel has no way to write one there. No process may be added
 * meanwhile.
 */
#pragma once

#include "base/err.h"

/* dir is the cgroup, in the hierarchy that has the memory controller. */
int oom_stage_v1(const char *dir, struct bh_err *err);
int oom_stage_v2(const char *dir, struct bh_err *err);

/* Returns the directory beside dir that either may leave if it is killed. The caller frees it. */
char *oom_holding_cgroup(const char *dir);
