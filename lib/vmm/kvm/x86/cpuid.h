/* The CPU that the guest sees: the host's, as one package with a core for each vCPU. */
#pragma once

#include <linux/kvm.h>

#include "base/macro.h"

#define CPUID_LEAVES_MAX 256

/* struct kvm_cpuid2, with room. */
struct cpuid {
	uint32_t count;
	uint32_t padding;
	struct kvm_cpuid_entry2 leaves[CPUID_LEAVES_MAX];
};

/* Turns what KVM supports into what a guest with this many vCPUs gets. */
void cpuid_shape(struct cpuid *cpuid, unsigned vcpus);

/* Gives a shaped table one vCPU's identity. */
void cpuid_identify(struct cpuid *cpuid, unsigned vcpu);

/* Returns a leaf, or zeroes if it is missing. */
struct kvm_cpuid_entry2 cpuid_leaf(const struct cpuid *cpuid, uint32_t function, uint32_t index);

/* The model and its features: what a booted guest relies on, and alike on all of a host's cores. */
struct cpuid_model {
	uint32_t words[18];
};
struct cpuid_model cpuid_model(const struct cpuid *cpuid);

/* Says whether a guest that knows one model can run on another, which may have gained features. */
bool cpuid_model_covers(const struct cpuid_model *host, const struct cpuid_model *guest);
