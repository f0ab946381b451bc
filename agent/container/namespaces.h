/* The namespaces of a new process. Every container is in the guest's own network namespace. */
#pragma once

#include "agent/container/launch.h"

/* Whether the process will be in a user namespace other than the guest's. */
bool namespaces_has_user(const struct launch *launch);

/* Whether its pid namespace can be made only once it is in its user namespace. */
bool namespaces_pid_is_late(const struct launch *launch);

/*
 * The agent calls these two around the clone, so that the child starts in the pid namespace that it
 * joins.
 */
int namespaces_lend_pid(const struct launch *launch, struct bh_err *err);
void namespaces_reclaim_pid(const struct launch *launch);

/* The child calls these three, in this order. */
int namespaces_enter(const struct launch *launch, struct bh_err *err);
int namespaces_configure(const struct launch *launch, struct bh_err *err);
int namespaces_become_root(const struct launch *launch, struct bh_err *err);
