/*
 * A guest's RAM, and the cap on it in the host's cgroup. Containers with a limit get their RAM
 * before they run. Those with none get it when the guest asks. The guest may be hostile, so it only
 * says that it is short, and how far it grows is decided here. Every call may block, and may come
 * from any thread.
 */
#pragma once

#include "cgroup/cgroup.h"
#include "guest/client.h"
#include "resources/sizing.h"

/* Copied. */
struct memory_config {
	struct cgroup *cgroup; /* stays the caller's */
	enum vm_engine engine;
	bool in_pod_cgroup;	     /* the cgroup above ours is the kubelet's */
	struct sizing_demand demand; /* what to boot for */
};

struct memory;

struct memory *memory_new(const struct memory_config *config);
void memory_free(struct memory *memory);

/* Sets memory_bytes and memory_max_bytes. */
void memory_size_vm(const struct memory *memory, struct vm_config *config);

/* What a snapshot keeps of a guest's RAM. */
struct memory_size {
	uint64_t boot_bytes, max_bytes, ram_bytes;
	uint64_t grant_serial;
	bool may_ask;
};

struct memory_size memory_describe(struct memory *memory);

/* Takes the size of a saved guest, before that is launched. */
void memory_restore(struct memory *memory, const struct memory_size *size);

/* Returns the RAM that the guest has been given so far. */
uint64_t memory_ram_bytes(struct memory *memory);

/*
 * Offers the guest the RAM for a new demand, and caps the host's cgroup to match. limits has the
 * sandbox's settings for swap and reclaim on the host.
 */
int memory_fit(struct memory *memory, struct vm *vm, const struct sizing_demand *demand,
	       const Oci__Memory *limits, struct bh_err *err);

/*
 * Raises the host's cap by room for files that the VM writes to a tmpfs, or with negative bytes
 * takes that back. -ENOMEM if a cgroup above ours could not hold a copy of the guest's RAM as well.
 */
int memory_lend(struct memory *memory, int64_t bytes, const Oci__Memory *limits,
		struct bh_err *err);

/* Notes what is left of the demand when a container has gone. The guest never shrinks. */
void memory_lower_demand(struct memory *memory, const struct sizing_demand *demand);

/* Tells the agent what memory_fit changed, and waits until the RAM can be used. One at a time. */
int memory_await(struct memory *memory, struct agent_client *agent, struct bh_err *err);

/* Answers a guest that says it is short. It waits for the agent without a limit. */
int memory_relieve(struct memory *memory, struct vm *vm, struct agent_client *agent,
		   enum sizing_shortage shortage, struct bh_err *err);
