/* Calls to the guest's agent, whose words are hostile. */
#pragma once

#include "base/buffer.h"
#include "ttrpc/ttrpc.h"

/* For a request that runs none of the tenant's programs. A starved guest is slow, not dead. */
#define AGENT_TIMEOUT_MS 120000

/* ttrpc_call, with an error that is fit for a terminal. */
static inline int agent_call(struct ttrpc_client *agent, const struct ttrpc_request *request,
			     void *reply, struct bh_err *err)
{
	int result = ttrpc_call(agent, request, reply, err);

	if (result < 0)
		bh_defang(err->text);
	return result;
}
