/* Requests for what is inside a sandbox. The broker checks them, and the front carries their bytes.
 */
#pragma once

#include "broker.h"

/* Whether a request has what a sandbox's port asks for. */
int traffic_authorize(const Serve__Tenancy *tenancy, const Serve__Access *access,
		      struct bh_err *err);

int traffic_check(struct ttrpc_call *call, const void *access, struct bh_err *err);
int traffic_find_signer(struct ttrpc_call *call, const void *access, struct bh_err *err);
int traffic_open(struct ttrpc_call *call, const void *access, struct bh_err *err);
