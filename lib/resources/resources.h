/*
 * A sandbox's share of the host. Each container's limits are enforced by its cgroup in the guest.
 * Since the guest may be hostile, the size of its RAM and the host's cgroup bound the whole as
 * well. Every call may block, and may come from any thread.
 *
 * A sandbox has limits of its own, and containers join and leave it in any order. A container whose
 * cgroupsPath is the sandbox's starts with those limits, and its updates change them.
 */
#pragma once

#include "cgroup/cgroup.h"
#include "protocol/agent.pb-c.h"
#include "resources/memory.h"

/* Copied. */
struct resources_config {
	const char *id;
	const Oci__Spec *spec; /* for the sandbox's own cgroupsPath, limits and annotations */
	bool systemd_cgroup;
	enum vm_engine engine;
	unsigned max_vcpus;	       /* 0 for as many as the host has */
	uint64_t default_memory_bytes; /* caps the containers with no limit; 0 for no cap */
	bool halves_memory;	       /* without that, each has half of the host's as its limit */
};

struct resources;

/* Makes nothing on the host yet: save the record first, and end with cgroup_remove on it. */
int resources_new(const struct resources_config *config, struct resources **out,
		  struct bh_err *err);
const Cgroup__Record *resources_record(const struct resources *resources);

void resources_free(struct resources *resources);
BH_DEFINE_AUTO(struct resources *, resources_free)

/* Sets vcpus, vcpus_max, memory_bytes and memory_max_bytes. */
void resources_size_vm(const struct resources *resources, struct vm_config *config);

/* Returns the RAM that the guest has been given so far. */
uint64_t resources_guest_memory(struct resources *resources);

/* Does memory_lend with the sandbox's limits. */
int resources_lend_memory(struct resources *resources, int64_t bytes, struct bh_err *err);

/* Answers an event if it asks for RAM. It waits for the agent without a limit. */
int resources_relieve(struct resources *resources, struct vm *vm, struct agent_client *agent,
		      Agent__Event__Kind kind, struct bh_err *err);

/*
 * Puts a process in the host's cgroup: a VM's, a gate or a stand-in. context is the resources.
 * Before the first resources_enforce, it only begins to.
 */
int resources_adopt(void *context, pid_t pid, struct bh_err *err);

/*
 * Makes room for a container before the agent creates it. In the request, it fills in
 * linux.resources and the size of each tmpfs.
 */
int resources_add(struct resources *resources, struct vm *vm, struct agent_client *agent,
		  const Oci__Spec *spec, Agent__CreateRequest *request, struct bh_err *err);

/*
 * Applies the host's limits, and the first time grows the guest to its size. Call it once the agent
 * has created a container: a small quota would slow the boot, and no tenant's code runs before
 * this.
 */
int resources_enforce(struct resources *resources, struct vm *vm, struct agent_client *agent,
		      struct bh_err *err);

/*
 * Changes what is set in changes, in the guest and on the host, and waits for the RAM and
 * the vCPUs that it adds. A failure changes nothing.
 */
int resources_update(struct resources *resources, struct vm *vm, struct agent_client *agent,
		     uint32_t container, const Oci__Resources *changes, struct bh_err *err);

/* Waits for the adoptions that were only begun. Call it before cgroup_remove. */
int resources_finish_adopting(struct resources *resources, struct bh_err *err);

/*
 * Makes a container's own cgroup and limits the sandbox's, as the container that had those is
 * going. cgroup then stands for the one that the sandbox has left.
 */
int resources_pass_to(struct resources *resources, struct vm *vm, uint32_t container,
		      struct cgroup *cgroup, struct bh_err *err);

/* Forgets a container that is deleted, or whose creation failed. Call it before cgroup_remove. */
void resources_remove(struct resources *resources, uint32_t container);

/*
 * Shows a guest's OOM kill to the runc shim or conmon, which watch the host's cgroup. Call it
 * before the exit is passed on. Only the first call does anything.
 */
void resources_report_oom(struct resources *resources);

/*
 * Says whether the host's kernel killed the VM, which has died, for lack of memory. Ask before the
 * stand-ins are let go, since systemd removes a cgroup that is empty.
 */
bool resources_host_killed(struct resources *resources);
