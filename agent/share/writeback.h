/* Writes back the pages of shared mappings when the host asks: see writeback.proto. */
#pragma once

#include "agent/agent.h"

extern const struct agent_service writeback_service;

/* Returns once the file server has answered the write of every changed page. It is for jobs. */
void writeback_flush(void);
