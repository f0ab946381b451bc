/* Works out how much RAM a guest gets. Nothing here changes the host. */
#pragma once

#include "oci/oci.pb-c.h"
#include "vm/vm.h"

/* What a guest's containers ask for. */
struct sizing_demand {
	unsigned vcpus, vcpus_max;
	uint64_t shared_bytes; /* the operator's cap on those with no limit together; 0 for none */
	uint64_t lazy_bytes; /* a limit for each of those, for which RAM is added only on demand */

	uint64_t limited_bytes;	 /* the sum of their limits */
	bool unlimited;		 /* some have none */
	uint64_t reserved_bytes; /* the sum of the reservations of those */
};

/* What decides how much memory a VM's processes hold beside the guest's RAM. */
struct sizing_vm {
	enum vm_engine engine;
	uint64_t max_bytes; /* that the guest can grow to */
};

enum sizing_shortage {
	SIZING_SHORT_OF_MEMORY,
	SIZING_SHORT_OF_CACHE,
};

uint64_t sizing_host_ram_bytes(void);

/* Adds a container to the demand. */
void sizing_add(struct sizing_demand *demand, const Oci__Memory *memory);

/* Returns the RAM in which each container can reach its limit, the guest's kernel included. */
uint64_t sizing_ram_bytes(const struct sizing_demand *demand);

/* Rounds up to 256 MiB, 384, 512, 768, 1024, 1536 and so on, so that guests share templates. */
uint64_t sizing_class_bytes(uint64_t bytes);

/*
 * Returns the RAM to boot with: the class that holds the demand, or else the largest that is within
 * most_bytes and makes a small template. A guest that has room for no class gets the least in
 * which its kernel runs, even if that is more.
 */
uint64_t sizing_boot_bytes(const struct sizing_demand *demand, uint64_t most_bytes);

/* Rounds wanted_bytes up to a size that a guest can grow to, but not past most_bytes. */
uint64_t sizing_grown_bytes(uint64_t boot_bytes, uint64_t wanted_bytes, uint64_t most_bytes);

/*
 * Returns the most RAM that a guest gets by saying that it is short, or 0 if every container has a
 * limit.
 */
uint64_t sizing_relief_limit(const struct sizing_demand *demand, enum sizing_shortage shortage,
			     uint64_t host_bytes, const struct sizing_vm *vm);

/* Gives a tmpfs the size that it would have on the host, since a guest's RAM may grow later. */
void sizing_fix_tmpfs(Oci__Mount *mount, uint64_t host_bytes);

/* Returns the most RAM that a guest can fill without reaching a limit on the host. */
uint64_t sizing_ram_within(uint64_t host_bytes, const struct sizing_vm *vm);

/*
 * Returns the limit for the host's cgroup: all of the guest's RAM, and the processes that run it.
 */
uint64_t sizing_host_bytes(uint64_t ram_bytes, const struct sizing_vm *vm);

/* Says whether a container's annotations call it a pod's sandbox. */
bool sizing_is_pod(const Oci__Spec *spec);

/* Sets the memory limit and the CPU quota that a sandbox's annotations give for its whole pod. */
void sizing_read_pod(const Oci__Spec *spec, Oci__Memory *memory, Oci__Cpu *cpu);
