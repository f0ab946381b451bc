/* The process that holds everything that reads guest memory. Assume that it will be compromised. */
#pragma once

#include "protocol/vm_control.h"

/*
 * Runs a VM in a process with one thread and new namespaces. It enters the jail, starts the guest,
 * and serves the supervisor's requests until it hangs up. It takes the descriptors of launch.
 */
int vm_serve(struct launch *launch, struct bh_err *err);
