/* The time at which a served sandbox ends. Its server sees to that first, unless it is down. */
#pragma once

#include "supervisor.h"

int expiry_handle(struct ttrpc_call *call, const void *request, struct bh_err *err);
