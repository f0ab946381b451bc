/* Brings online the vCPUs that the host adds to a running guest. */
#pragma once

#include "agent/agent.h"

extern const struct agent_service cpus_service;

/*
 * The agent, and so its first container, keep to one vCPU until that starts. Each vCPU takes memory
 * from lists of its own, so this way every clone writes the few pages that its template foresaw.
 */
void cpus_use_one(void);
void cpus_use_all(void);
