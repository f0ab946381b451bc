/* The resources of a guest that is saved, or is restored. Its new limits may differ from the old.
 */
#pragma once

#include <sched.h>

#include "resources/resources.h"

struct resources_size {
	unsigned boot_vcpus, vcpus_max;
	cpu_set_t vcpus;
	struct memory_size memory;
	Oci__Resources *limits; /* the sandbox's own */
};

/* The caller frees out->limits. */
void resources_describe(struct resources *resources, struct resources_size *out);

/* Takes a saved guest's size before that is launched, or refuses one that the limits cannot hold.
 */
int resources_restore(struct resources *resources, const struct resources_size *size,
		      struct bh_err *err);

/* Does resources_add for a container that the saved guest has already. */
int resources_readmit(struct resources *resources, uint32_t container, const Oci__Spec *spec,
		      struct bh_err *err);

/* Does resources_enforce, and updates the guest's cgroup if the limits were others at the save. */
int resources_enforce_restored(struct resources *resources, struct vm *vm,
			       struct agent_client *agent, const Oci__Resources *saved_limits,
			       struct bh_err *err);
