/*
 * The limits that hold for a whole kernel, which a container cannot set. A guest gets the host's.
 */
#pragma once

#include "protocol/agent.pb-c.h"

/* Adds to the request those that the host has raised above what a guest starts with. */
void kernel_limits_add(Agent__SetupRequest *request);
