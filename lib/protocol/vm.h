/* Facts about a virtual machine that its supervisor, its jailed processes and its guest share. */
#pragma once

#include <net/ethernet.h>

#include "base/macro.h"

enum vm_engine {
	VM_ENGINE_AUTO,
	VM_ENGINE_KVM,
	VM_ENGINE_QEMU_KVM,
	VM_ENGINE_QEMU_TCG,
};

#define VM_NICS_MAX 8

/* Returns the address that a NIC starts with, by which the guest finds the one in a slot. */
static inline struct ether_addr vm_nic_address(unsigned slot)
{
	return (struct ether_addr){ { 0x02, 'b', 'h', 0, 0, (uint8_t)slot } };
}

#define VSOCK_CONNECTIONS_MAX 39936
/* The network may use this many, for connections that do not retry. The rest is kept for stdio. */
#define VSOCK_ACCEPTED_MAX 33280

#define VM_PAGE_BYTES UINT64_C(4096)

/* The most files in which a snapshot keeps its memory. */
#define VM_LAYERS_MAX 8

/*
 * A snapshot records which version of the protocol its agent speaks. Raise this when the host comes
 * to rely on a call or a field that older agents lack, and make the host ask before it relies on
 * it.
 */
#define AGENT_PROTOCOL_VERSION 1

/* A guest is offered more memory in steps of this size. */
#define VM_MEMORY_STEP_BYTES (2 * BH_MIB)

/* Linux adds memory in sections of this size. */
#define VM_MEMORY_SECTION_BYTES (128 * BH_MIB)

/* Returns the size of the region into which a guest's memory grows. */
static inline uint64_t vm_spare_bytes(uint64_t memory_bytes, uint64_t memory_max_bytes)
{
	return bh_round_up(memory_max_bytes - memory_bytes, VM_MEMORY_SECTION_BYTES);
}
