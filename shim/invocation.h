/* One run of the shim's binary, as containerd or CRI-O asks for it. The caller is trusted. */
#pragma once

#include "base/err.h"

/* None is NULL. */
struct invocation {
	const char *id;
	const char *name_space;
	const char *bundle;
	const char *caller_address; /* empty for CRI-O */
	const char *events_address; /* empty if nobody listens */
	const char *socket_dir; /* where containerd 2.3 and later want shims to listen, or empty */
};

/* daemon.c: prints the address of the shim that serves the container, and starts it if need be. */
int invocation_start(const struct invocation *invocation, struct bh_err *err);

/* cleanup.c: removes whatever is left of the container, and prints how it ended. */
int invocation_delete(const struct invocation *invocation, struct bh_err *err);
