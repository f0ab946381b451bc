/* How much RAM and which CPUs a guest's containers get. Arithmetic only. */
#pragma once

#include <sched.h>

#include "oci/oci.pb-c.h"
#include "vm/vm.h"

#define SIZING_DEFAULT_BYTES (2 * BH_GIB)

/* What a guest's containers ask for. */
struct sizing_demand {
	uint64_t limited_bytes;	  /* the sum of their limits */
	uint64_t unlimited_bytes; /* shared by those that have none; 0 if all have one */
	unsigned vcpus;
};

/* The RAM in which each container can reach its limit, the guest's kernel included. */
uint64_t sizing_ram_bytes(const struct sizing_demand *demand);

/* Rounds up to 256 MiB, 384, 512, 768, 1024, 1536 and so on, so that guests share templates. */
uint64_t sizing_class_bytes(uint64_t bytes);

/*
 * The RAM to boot with: the class that holds the demand, or else the largest within most_bytes. A
 * guest that has room for no class gets the least in which its kernel runs, even if that is more.
 */
uint64_t sizing_boot_bytes(const struct sizing_demand *demand, uint64_t most_bytes);

/* The most RAM that a guest can fill without reaching a limit on the host. */
uint64_t sizing_ram_within(uint64_t host_bytes, enum vm_engine engine);

/* The limit for the host's cgroup: all of the guest's RAM, and the processes that run it. */
uint64_t sizing_host_bytes(uint64_t ram_bytes, enum vm_engine engine);

/* The memory of a pod whose first container this is, from its annotations; 0 if they do not say. */
uint64_t sizing_pod_bytes(const Oci__Spec *spec);
bool sizing_is_pod(const Oci__Spec *spec);

/*
 * Chooses a container's vCPUs: as many as its cpuset has and its quota can fill, so that nproc
 * follows both. users counts the other containers on each vCPU. cpu may be NULL.
 */
void sizing_choose_vcpus(const Oci__Cpu *cpu, unsigned vcpus, const unsigned *users,
			 cpu_set_t *out);

/* "0-3,7". The caller frees it. */
char *sizing_format_cpus(const cpu_set_t *set);
