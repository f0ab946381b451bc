/*
 * Holds the guest still while the host saves it. Afterwards the same guest may be released, and any
 * number of restored copies may be attached to new hosts. Functions that take a call are its
 * handlers.
 */
#pragma once

#include "agent/agent.h"

int hold_begin(struct ttrpc_call *call, const void *request, struct bh_err *err);
int hold_release(struct ttrpc_call *call, const void *request, struct bh_err *err);
int hold_attach(struct ttrpc_call *call, const void *request, struct bh_err *err);
int hold_sync(struct ttrpc_call *call, const void *request, struct bh_err *err);
int hold_put_file(struct ttrpc_call *call, const void *request, struct bh_err *err);
