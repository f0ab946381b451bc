/* The service of protocol/agent.proto. */
#pragma once

#include "agent/agent.h"

extern const struct agent_service container_service;

int service_listen_for_stdio(struct bh_err *err);
