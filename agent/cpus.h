/* Brings online the vCPUs that the host adds to a running guest. */
#pragma once

#include "agent/agent.h"

extern const struct agent_service cpus_service;
