/*
 * A stand-in: the host process that callers take for a container's process. It copies stdio,
 * passes signals on, and exits with the guest process's status. Callers enter its namespaces, so
 * those hold nothing of the host's.
 *
 * Whoever must be its parent spawns it, and hands the link to the supervisor.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "oci/oci.pb-c.h"
#include "protocol/standin.h"

struct standin {
	pid_t pid;
	int pidfd;
	int link_fd;
	bool joined_output; /* its stdout and stderr are one file, so one stream serves both */
};
#define STANDIN_NONE ((struct standin){ .pidfd = -1, .link_fd = -1 })

/*
 * stdio stays the caller's. A stand-in makes a terminal there its controlling one if that is free.
 * process is only for what ps shows.
 */
int standin_spawn(const int stdio[static 3], const Oci__Process *process, struct standin *out,
		  struct bh_err *err);

/* Closes the descriptors. Suits bh_auto. */
void standin_close(struct standin *standin);

/* For its parent, after a failure: kills it and reaps it. */
void standin_abandon(struct standin *standin);
