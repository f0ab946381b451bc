/* The guest's wall clock, which follows the host's unless a container takes it over. */
#pragma once

#include "agent/agent.h"

extern const struct agent_service clock_service;

/* Sets the clock for the first time. The host makes up later for its message's delay. */
int clock_start(int64_t realtime_ns, struct bh_err *err);
