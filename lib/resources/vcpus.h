/*
 * Chooses which vCPUs a guest has, and which of them each container runs on. A guest starts with
 * the vCPUs that its limits can use and gains others by number, so their numbers may have gaps.
 * Nothing here touches the system.
 */
#pragma once

#include <sched.h>

#include "oci/oci.pb-c.h"

/* A guest's vCPUs, and the containers that have been placed on them. */
struct vcpu_pool {
	unsigned max; /* the numbers are below this */
	cpu_set_t present;
	uint64_t used_millicpus;     /* what the containers can use together */
	unsigned users[CPU_SETSIZE]; /* how many of them run on each vCPU */
};

/* Returns how many vCPUs, numbered from 0, a guest with these limits boots with. */
unsigned vcpus_at_boot(const Oci__Cpu *limits, unsigned max);

/* Notes in the pool that a container with these limits runs on these vCPUs. */
void vcpus_note_user(struct vcpu_pool *pool, const Oci__Cpu *limits, const cpu_set_t *vcpus);

/*
 * Chooses the vCPUs for one more container: as many as its cpuset has and its quota can fill, so
 * that nproc follows both. It takes the least used, and takes absent ones only where the guest
 * would otherwise have too few.
 */
void vcpus_choose(const struct vcpu_pool *pool, const Oci__Cpu *limits, cpu_set_t *out);

/* Returns a list such as "0-3,7", which the caller frees. */
char *vcpus_format(const cpu_set_t *set);
