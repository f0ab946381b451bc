/* How much memory the host's cgroups leave for new sandboxes. */
#pragma once

#include "base/err.h"

/* A memory cgroup. Both are directories, and top is dir or lies above it. */
struct cgroup_place {
	char *dir, *top;
	bool unified;
};

/* Finds the cgroup that will hold the sandboxes which we start. dir is NULL if there is none. */
struct cgroup_place cgroup_place_of_sandboxes(void);

/* Returns the least that a limit leaves, there or above, or UINT64_MAX. Cached files are free. */
uint64_t cgroup_memory_room(const struct cgroup_place *place);
