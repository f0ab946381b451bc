/*
 * The resources that criu calls external, and does not save: binds, bound devices, masks, and the
 * namespaces of a pod. A dump gives each a name, and a restore says where the thing of that name is
 * now.
 */
#pragma once

#include "agent/checkpoint/criu.h"
#include "agent/container/container.h"

int external_name_all(struct criu_run *run, const struct agent_container *container,
		      struct bh_err *err);

/* Supplies them to a restore. It mounts, so the caller must have a mount namespace of its own. */
int external_supply_all(struct criu_run *run, const struct agent_container *container,
			struct bh_err *err);
