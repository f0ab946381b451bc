#include "runc/mates.h"

#include "base/log.h"
#include "base/process.h"
#include "oci/spec.h"
#include "sandbox/mate.h"

pthread_mutex_t mates_lock = PTHREAD_MUTEX_INITIALIZER;

/* If they name several, the first decides, since it alone cannot be had in another guest. */
pid_t mates_wanted_pid(const Oci__Spec *spec)
{
	static const char *const types[] = { "pid", "network", "ipc" };

	for (size_t i = 0; spec->linux_ && i < bh_countof(types); i++) {
		const Oci__Namespace *wanted = oci_find_namespace(spec, types[i]);
		const char *digits =
			wanted && wanted->path ? bh_skip_prefix(wanted->path, "/proc/") : NULL;
		char *rest;
		long pid = strtol(digits ?: "", &rest, 10);

		if (pid > 0 && pid <= INT32_MAX && bh_skip_prefix(rest, "/ns/"))
			return (pid_t)pid;
	}
	return 0;
}

bool mates_is_wanted(const struct state *state, void *context)
{
	return state->record->standin && state->record->standin->pid == *(pid_t *)context &&
	       state_status(state) != CONTAINER_STOPPED;
}

/* Returns true if the container is a live mate, and has become the owner. */
static bool bequeath(struct container *core)
{
	bh_auto(process_releasep) struct process *init =
		process_find(container_sandbox(core), container_number(core));
	struct runc_process *adapted = init ? runc_process_of(init) : NULL;
	struct runc_container *heir = adapted ? adapted->container : NULL;
	struct bh_err err;

	if (!heir || !heir->may_inherit || bh_process_await(heir->standin_pidfd, 0) == 0)
		return false;
	if (mate_inherit(core, heir->state->dir_fd, &err) < 0) {
		bh_warn("pass the sandbox on to %s: %s", container_id(core), err.text);
		return false;
	}
	heir->owns_sandbox = true;
	return true;
}

bool mates_leave(struct runc_container *container)
{
	struct container *other;

	mate_drain_network(container->core);

	bh_guard(&mates_lock);
	container->may_inherit = false;
	for (uint32_t number = 0;
	     container->owns_sandbox && (other = container_next(container->sandbox, number));) {
		number = container_number(other);
		container->owns_sandbox = !bequeath(other);
		container_release(other);
	}
	return !container->owns_sandbox;
}
