/*
 * The methods that save a named sandbox, and continue it. We change its record ourselves where that
 * must happen together with a change in the guest, since our caller may be killed at any moment.
 */
#pragma once

#include "supervisor.h"

int saving_save(struct ttrpc_call *call, const void *request, struct bh_err *err);

/* Does the work of Wake, and leaves the answer to its caller. */
int saving_wake(struct ttrpc_call *call, struct bh_err *err);

/* Pauses the sandbox with nobody asking. fd is its entry's folder, with the exclusive lock. */
int saving_pause(struct sandbox *sandbox, int fd, char *folder, struct bh_err *err);
