/*
 * Checkpoints a container. The host stores the image between Dump and EndDump, while criu still
 * holds the processes, so that they end only once nothing can be lost.
 */
#pragma once

#include "agent/agent.h"

int dump_begin(struct ttrpc_call *call, const void *request, struct bh_err *err);
int dump_end(struct ttrpc_call *call, const void *request, struct bh_err *err);
int dump_cancel(struct ttrpc_call *call, const void *request, struct bh_err *err);
int dump_take_log(struct ttrpc_call *call, const void *request, struct bh_err *err);
