/* Work that every guest's first container would cause, done at boot so that a template holds it. */
#pragma once

#include "agent/agent.h"

extern const struct agent_service prime_service;
