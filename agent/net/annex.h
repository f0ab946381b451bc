/*
 * Annexes: further network namespaces, for containers whose network on the host is not the guest's.
 * Each is served by another run of this program, which has only the network's service.
 */
#pragma once

#include "agent/agent.h"

/* What such an agent has as argv[0]. argv[1] is its number. */
#define ANNEX_PROGRAM "bulkhead-annex"

/* Serves an annex. Returns only on failure. */
int annex_run(const char *number, struct bh_err *err);

/* Returns a pidfd of an annex's agent, which stays ours. */
int annex_pidfd(uint32_t number, struct bh_err *err);

/*
 * Returns the door (claims.h) of an annex, or with 0 of the guest's own namespace. It stays ours.
 */
int annex_door(uint32_t number, struct bh_err *err);

/* The handlers of OpenAnnex, CloseAnnex and Drain. */
int annex_open(struct ttrpc_call *call, const void *request, struct bh_err *err);
int annex_close(struct ttrpc_call *call, const void *request, struct bh_err *err);
int annex_drain(struct ttrpc_call *call, const void *request, struct bh_err *err);
