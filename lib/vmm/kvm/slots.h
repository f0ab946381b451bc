/* Wires the machine's virtio-mmio slots to KVM: their addresses, kicks and interrupt lines. */
#pragma once

#include "vmm/kvm/machine.h"

/* Before any slot is filled. */
int slots_init(struct machine *machine, bool resuming, struct bh_err *err);

/* Call it when the slots' registers have changed by other means than the guest's access. */
void slots_refresh(struct machine *machine);

/* The device stays there for good. On failure the slot stays empty. */
int slots_fill(struct machine *machine, enum machine_slot slot, struct virtio_device *device,
	       struct bh_err *err);

/* Serves any access outside RAM, on a vCPU's thread. */
void slots_serve(struct machine *machine, struct kvm_run *exit);
