/* What the kvm engine needs from the folder of the host's architecture. */
#pragma once

#include "vmm/kvm/machine.h"
#include "vmm/kvm/x86/layout.h"

/* In this order. The first sets machine->arch. */
int arch_init(struct machine *machine, struct bh_err *err);
int arch_create_chipset(struct machine *machine, struct bh_err *err);
int arch_init_vcpu(struct machine *machine, struct vcpu *vcpu, struct bh_err *err);

/* The end of the physical addresses that the guest can use. */
uint64_t arch_address_limit(const struct machine *machine);

/* Loads the kernel, describes the machine to it, and points the first vCPU at its entry. */
int arch_boot(struct machine *machine, const char *command_line, struct bh_err *err);

/* Raises an edge on one of the lines in layout.h. */
void arch_interrupt(struct machine *machine, unsigned line);

/* Serves port I/O, on a vCPU's thread. Fails with -ESHUTDOWN if the guest stops the machine. */
int arch_serve_ports(struct machine *machine, struct kvm_run *exit, struct bh_err *err);

/* The state of stopped vCPUs, their clock and the interrupt controllers. */
int arch_save(struct machine *machine, struct bh_buf *out, struct bh_err *err);
int arch_restore(struct machine *machine, struct bh_reader *in, struct bh_err *err);

/* clang-format off */
#define ARCH_SAVE_REQUESTS(entry) \
	entry(KVM_GET_CLOCK), entry(KVM_GET_DEBUGREGS), entry(KVM_GET_IRQCHIP), \
	entry(KVM_GET_LAPIC), entry(KVM_GET_MP_STATE), entry(KVM_GET_MSRS), entry(KVM_GET_REGS), \
	entry(KVM_GET_SREGS), entry(KVM_GET_TSC_KHZ), entry(KVM_GET_VCPU_EVENTS), \
	entry(KVM_GET_XCRS), entry(KVM_GET_XSAVE)
/* clang-format on */
