/* A container as state and list show it. */
#pragma once

#include "base/log.h"
#include "json/json.h"
#include "runc/state.h"

struct summary {
	const State__Record *record;
	const char *status;
	pid_t pid; /* 0 once it has stopped */
	char created[BH_TIMESTAMP_SIZE];
};

struct summary summary_of(const struct state *state);
void summary_write(struct json_writer *writer, const struct summary *summary, const char *owner);
