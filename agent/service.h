/* The service of rpc/agent.proto. */
#pragma once

#include "agent.h"

extern const struct agent_service container_service;
