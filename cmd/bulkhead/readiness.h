/* Tells the service manager that has started us, at NOTIFY_SOCKET, when the container is ready. */
#pragma once

#include "runc/state.h"

bool readiness_is_wanted(void);

/*
 * For a container that has started. With the pid of its stand-in, this waits, and makes that the
 * service's main process. With 0 we stay the main process, and a thread waits.
 */
int readiness_relay(const struct state *state, pid_t main_pid, struct bh_err *err);
