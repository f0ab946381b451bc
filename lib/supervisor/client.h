/*
 * The supervisor as a daemon, for a sandbox of one container. The CLI leaves it running behind
 * create, and later commands call it on a socket in the container's folder. It ends with the
 * container's stand-in.
 */
#pragma once

#include "protocol/supervisor.pb-c.h"
#include "sandbox/sandbox.h"
#include "ttrpc/ttrpc.h"

/*
 * Forks it, from a process with one thread, and returns its pidfd once the container is created.
 * What config holds stays the caller's too. After a failure the caller reloads and destroys the
 * state. With foreground, a caller that dies before the start takes the container along.
 */
int supervisor_start(const struct settings *settings, const struct container_config *config,
		     bool foreground, struct bh_err *err);

/* Calls a method of Supervisor. fds and reply may be NULL. -ESRCH if the supervisor has ended. */
int supervisor_call(const struct state *state, const char *method, const void *message,
		    const struct bh_fds *fds, void *reply, struct bh_err *err);

/* Its methods. Their context is the container. */
extern const struct ttrpc_service supervisor_service;
