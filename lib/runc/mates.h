/*
 * Finding the container whose guest another is to join, and passing that guest on: see
 * sandbox/mate.h.
 */
#pragma once

#include "runc/container.h"

/*
 * Returns the process whose pid, network or IPC namespace a spec names as /proc/PID/ns/NAME, or 0.
 */
pid_t mates_wanted_pid(const Oci__Spec *spec);

/* Says whether a container is alive, and has that stand-in. context points to the pid. */
state_filter mates_is_wanted;

/* Held while a mate is created, so that an heir is always a whole container. */
extern pthread_mutex_t mates_lock;

/*
 * For a container whose init has ended. Returns true if the sandbox is to go on without it: if it
 * is another's, or has passed to a mate. It can be repeated.
 */
bool mates_leave(struct runc_container *container);
