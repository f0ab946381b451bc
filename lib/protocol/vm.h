/* Facts about a virtual machine that its supervisor, its jailed processes and its guest share. */
#pragma once

#include "base/macro.h"

enum vm_engine {
	VM_ENGINE_AUTO,
	VM_ENGINE_KVM,
	VM_ENGINE_QEMU_KVM,
	VM_ENGINE_QEMU_TCG,
};

#define VM_NICS_MAX 8

/* A guest is offered more memory in steps of this size. */
#define VM_MEMORY_STEP_BYTES (2 * BH_MIB)

/* Linux adds memory in sections of this size. */
#define VM_MEMORY_SECTION_BYTES (128 * BH_MIB)

/* Returns the size of the region into which a guest's memory grows. */
static inline uint64_t vm_spare_bytes(uint64_t memory_bytes, uint64_t memory_max_bytes)
{
	return bh_round_up(memory_max_bytes - memory_bytes, VM_MEMORY_SECTION_BYTES);
}
