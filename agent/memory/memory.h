/* Asks the host for more RAM as containers need it, and holds them back until it has arrived. */
#pragma once

#include "agent/agent.h"

/* It boots after group_service. */
extern const struct agent_service memory_service;
