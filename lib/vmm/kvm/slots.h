/* Wires the machine's virtio-mmio slots to KVM: their addresses, kicks and interrupt lines. */
#pragma once

#include "vmm/kvm/machine.h"

/* Prepares the slots, before any is filled. */
int slots_init(struct machine *machine, bool resuming, struct bh_err *err);

/* Updates the shortcuts, after the registers have changed by other means than a guest's access. */
void slots_refresh(struct machine *machine);

/* Puts a device in a slot for good. On failure the slot stays empty. */
int slots_fill(struct machine *machine, enum machine_slot slot, struct virtio_device *device,
	       struct bh_err *err);

/* Pauses every device while the vCPUs are parked, and starts those that are paused. */
int slots_pause(struct machine *machine, struct bh_err *err);
int slots_resume(struct machine *machine, struct bh_err *err);

/* Serves any access outside RAM, on a vCPU's thread. False if that has been replaced meanwhile. */
bool slots_serve(struct machine *machine, struct vcpu *vcpu, struct kvm_run *exit);
