/* A container's figures, from its cgroup in the guest. The agent may lie about any of them. */
#pragma once

#include "json/json.h"
#include "protocol/agent.pb-c.h"

/* A counter such as "memory.current" or "cpu.stat/usage_usec". 0 if it is missing. */
uint64_t stats_counter(const Agent__ContainerStats *stats, const char *name);

/* Writes them as the data of runc's "stats" event. */
void stats_put_json(struct json_writer *writer, const char *key,
		    const Agent__ContainerStats *stats);
