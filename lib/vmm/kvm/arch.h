/* What the kvm engine needs from the folder of the host's architecture. */
#pragma once

#include "vmm/kvm/machine.h"

/* This defines the LAYOUT_ constants and the ARCH_ lists of requests. */
#ifdef __x86_64__
#include "vmm/kvm/x86/arch.h"
#endif

/* These build the machine, in this order. The first sets machine->arch. */
int arch_init(struct machine *machine, struct bh_err *err);
int arch_create_chipset(struct machine *machine, struct bh_err *err);
int arch_init_vcpu(struct machine *machine, struct vcpu *vcpu, struct bh_err *err);

/* Returns the end of the physical addresses that the guest can use. */
uint64_t arch_address_limit(const struct machine *machine);

/* Loads the kernel, describes the machine to it, and points the first vCPU at its entry. */
int arch_boot(struct machine *machine, const char *command_line, struct bh_err *err);

/* Makes a vCPU that was created after the boot ready for the guest to start. */
int arch_prepare_vcpu(struct vcpu *vcpu, struct bh_err *err);

/* Raises an edge on one of the lines in layout.h. Any thread may call it. */
void arch_interrupt(struct machine *machine, unsigned line);

/*
 * Serves an exit that only this architecture has, on a vCPU's thread. Fails with -ESHUTDOWN if the
 * guest stops the machine.
 */
int arch_serve_exit(struct machine *machine, struct vcpu *vcpu, struct bh_err *err);

/*
 * Places size bytes of boot memory in at most two regions, and returns the spare region's address.
 */
uint64_t arch_place_ram(uint64_t size, struct guest_mem_region regions[static 2]);

/* Takes on the processor that a guest was saved with. It fails unless the host's can stand in. */
int arch_adopt_processor(struct machine *machine, const Machine__Kvm *saved, struct bh_err *err);

/* Saves and restores the state of parked vCPUs, their clock and the interrupt controllers. */
int arch_save(struct machine *machine, Machine__Kvm *out, struct bh_err *err);
int arch_restore(struct machine *machine, const Machine__Kvm *saved, struct bh_err *err);
