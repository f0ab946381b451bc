/* oci/hook.h, for the hooks that run on the host. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

struct hook_place {
	const char *cwd;
	/* -1 for our own namespaces. Otherwise the hook joins this one, and its mounts stay
	 * private. */
	int network_fd;
	int cancel_fd; /* the hook is killed once this is readable; or -1 */
};

int hook_run(const Oci__Hook *hook, const char *input, const struct hook_place *place,
	     struct bh_err *err);
int hooks_run(const char *name, Oci__Hook *const *hooks, size_t count, const char *input,
	      const struct hook_place *place, struct bh_err *err);
