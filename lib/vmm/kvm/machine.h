/* The kvm engine's machine, as the engine's own files share it. Others see only vmm/engine.h. */
#pragma once

#include "base/loop_call.h"
#include "virtio/mmio.h"
#include "vmm/engine.h"
#include "vmm/kvm/busy.h"
#include "vmm/kvm/ram.h"
#include "vmm/kvm/serial.h"
#include "vmm/kvm/trim.h"
#include "vmm/kvm/vcpu.h"

/*
 * The guest knows each as the device LNRO0005:NN. A template does not see the balloon's.
 * Snapshots keep these numbers, so a new slot comes last.
 */
enum machine_slot {
	SLOT_VSOCK,
	SLOT_FS,
	SLOT_BALLOON,
	SLOT_MEM,
	SLOT_FIRST_NIC,
	SLOT_DISK = SLOT_FIRST_NIC + ENGINE_SLOT_DISK, /* the agent knows that it is the last */
	SLOT_COUNT,
};

/*
 * At each interrupt a driver reads one register and writes another, which costs two exits. So while
 * a busy device runs, the second page of its slot is plain memory, in which a queue always wants
 * attention. Such a device's settings never change. A reset is written there too, and is noticed
 * when the driver next touches the first page. That is too late for a NIC, which would go on
 * filling buffers that its driver has freed. So a NIC's page is read-only, and a reset traps.
 */
struct shortcut {
	uint8_t *page;
	unsigned memslot;
	bool open;
};

struct machine {
	struct engine engine;
	struct engine_machine *config;
	int vm_fd;
	struct arch *arch;
	struct ram ram;
	struct bh_buf page_lists; /* until they are prefetched */
	struct busy_watch busy;
	struct trim trim;
	uint64_t offered_bytes; /* of the spare RAM */
	struct serial serial;
	struct virtio_mmio slots[SLOT_COUNT];
	struct shortcut shortcuts[SLOT_COUNT];

	struct loop_calls calls;
	struct vcpu *vcpus; /* in the order of their creation, with room for vcpus_max */
	unsigned vcpu_count;
	size_t vcpu_run_size;
	unsigned started_vcpus, parked_vcpus;
};

/* Creates the vCPU of that number as the last of machine->vcpus, and does not start it. */
int machine_create_vcpu(struct machine *machine, unsigned number, struct bh_err *err);

static inline struct machine *machine_of(struct engine *engine)
{
	return bh_container_of(engine, struct machine, engine);
}
