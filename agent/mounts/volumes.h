/* A pod's volumes in memory: see volume.proto. */
#pragma once

#include "agent/agent.h"

extern const struct agent_service volumes_service;
