#include "runc/hooks.h"

#include <sched.h>

#include "base/namespace.h"
#include "oci/hook.h"

static int enter(const void *context)
{
	const struct hook_place *place = context;

	if (place->namespaces &&
	    (namespace_enter(place->namespaces->network_fd, CLONE_NEWNET) < 0 ||
	     setns(place->namespaces->mounts_fd, CLONE_NEWNS) < 0))
		return -1;
	/* A bundle may be removed before its poststop hooks run. */
	return place->cwd && chdir(place->cwd) < 0 && errno != ENOENT ? -1 : 0;
}

int hook_run(const Oci__Hook *hook, const char *input, const struct hook_place *place,
	     struct bh_err *err)
{
	return oci_hook_run(hook, input, &(struct oci_hook_place){ enter, place, place->cancel_fd },
			    err);
}

int hooks_run(const char *name, Oci__Hook *const *hooks, size_t count, const char *input,
	      const struct hook_place *place, struct bh_err *err)
{
	if (oci_hooks_run(name, hooks, count, input,
			  &(struct oci_hook_place){ enter, place, place->cancel_fd }, err) < 0)
		return bh_blame_caller(err);
	return 0;
}
