/* A cgroup as a transient scope of systemd's. libsystemd is slow to load, so first use does it. */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "oci/oci.pb-c.h"

struct scope {
	char *unit;
	char *slice;
	bool user_bus; /* of the user's own systemd, not the system's */
};

/* Reads "slice:prefix:name". Set user_bus first: it decides the default slice. */
int scope_parse(const char *path, struct scope *scope, struct bh_err *err);

/* Returns the path of the scope's cgroup, beneath its systemd's own. The caller frees it. */
char *scope_relative_path(const struct scope *scope);

/* Asks where the systemd's own cgroup is. The caller frees *out. */
int scope_manager_path(const struct scope *scope, char **out, struct bh_err *err);

/* Starts the scope, and returns once it exists and holds pid. */
int scope_start(const struct scope *scope, pid_t pid, struct bh_err *err);

/* Tells systemd of limits, or a reload of its units would undo them. */
int scope_set(const struct scope *scope, const Oci__Resources *limits, bool unified,
	      struct bh_err *err);

/* Stops a scope, whose slice need not be set. One that is gone is a success. */
int scope_stop(const struct scope *scope, struct bh_err *err);
