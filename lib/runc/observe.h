/* The methods of supervisor.proto behind `ps` and `events`, which a shim answers too. */
#pragma once

#include "protocol/supervisor.pb-c.h"
#include "runc/container.h"
#include "ttrpc/ttrpc.h"

/* Returns what a ttrpc handler should. */
typedef int observer(struct ttrpc_call *call, struct runc_container *container, const void *request,
		     struct bh_err *err);

observer observe_processes, observe_stats, observe_await_oom, observe_await_violations;
