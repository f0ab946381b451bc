/* A container's NOTIFY_SOCKET, of sd_notify(3). As under runc, only READY=1 is passed on. */
#pragma once

#include "oci/oci.pb-c.h"
#include "runc/state.h"

/* Makes the socket in the container's folder, adds it to the spec, and returns it. */
int notify_open(const struct state *state, Oci__Spec *spec, struct bh_err *err);

/* Waits for READY=1, or until the stand-in ends. That is ESRCH, and so is an fd of -1. */
int notify_await_ready(int fd, int standin_pidfd, struct bh_err *err);
