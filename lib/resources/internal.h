/* What resources.c and saved.c share. */
#pragma once

#include <sched.h>
#include <stdatomic.h>

#include "base/thread.h"
#include "cgroup/attach_queue.h"
#include "resources/resources.h"

struct member {
	uint32_t container;
	bool owns_cgroup; /* the sandbox's cgroup is its own, and so are the sandbox's limits */
	bool zero_pids_is_unset;
	int oom_score_adj; /* INT_MIN if the spec has none */
	Oci__Resources *quota;
	cpu_set_t vcpus; /* empty for a pod's pause container, which may run on any */
	struct member *next;
};

struct resources {
	struct cgroup *cgroup;
	char *cgroups_path; /* as the spec gives it, or "" */
	struct attach_queue attach_queue;
	struct memory *memory;
	bool claims_pod; /* by its annotations, which a tenant may have written */
	unsigned boot_vcpus, vcpus_max;
	uint64_t default_bytes, lazy_bytes; /* as in sizing_demand */
	atomic_flag oom_reported;

	pthread_mutex_t lock;	/* for the rest */
	Oci__Resources *limits; /* the sandbox's own */
	struct member *members;
	cpu_set_t plugged, online; /* the vCPUs that the VM has, and those that its kernel uses */
	bool pod;
	bool enforcing; /* resources_enforce has been called, so the agent is there */
	bool pinned;	/* the host's cgroup has a cpuset, from a pod's containers */
	bool shared;	/* it has had several containers, though it is no pod */
};
