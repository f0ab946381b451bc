/* Counts the callers that keep a sandbox running, and stops it when the last of them has gone. */
#pragma once

#include "supervisor.h"

/* The handler of Visit. */
int visits_handle(struct ttrpc_call *call, const void *message, struct bh_err *err);
