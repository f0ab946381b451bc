/* oci/hook.h, for the hooks that run on the host. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

struct hook_namespaces {
	int network_fd, mounts_fd;
};

struct hook_place {
	const char *cwd;
	int cancel_fd; /* the hook is killed once this is readable; or -1 */
	const struct hook_namespaces *namespaces; /* NULL for our own */
};

int hook_run(const Oci__Hook *hook, const char *input, const struct hook_place *place,
	     struct bh_err *err);
int hooks_run(const char *name, Oci__Hook *const *hooks, size_t count, const char *input,
	      const struct hook_place *place, struct bh_err *err);
