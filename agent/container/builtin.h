/*
 * Programs of the agent's own, which run in a container that need have none. Each runs in the
 * process that would have called execve, and so keeps its capabilities.
 */
#pragma once

#include "protocol/agent.pb-c.h"

/* Closes control_fd once it counts as started. Returns the exit status. */
int builtin_run(Agent__Builtin builtin, const Oci__Process *process, int control_fd);
