/* Runs the spec's hooks, on the host or in a guest. They are the caller's programs, and trusted. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

/* Where a hook runs. NULL is where we are. */
struct oci_hook_place {
	/* Called in the hook's process, where only system calls are safe. -1 and errno on failure.
	 */
	int (*enter)(const void *context);
	const void *context;
	int cancel_fd; /* the hook is killed once this is readable; or -1 */
};

/* Runs a hook until it ends or its timeout passes. An error quotes its output. */
int oci_hook_run(const Oci__Hook *hook, const char *input, const struct oci_hook_place *place,
		 struct bh_err *err);

/* Runs them in order, up to the first that fails. */
int oci_hooks_run(const char *name, Oci__Hook *const *hooks, size_t count, const char *input,
		  const struct oci_hook_place *place, struct bh_err *err);
