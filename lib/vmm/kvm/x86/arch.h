/* The constants that kvm/arch.h promises, on x86. */
#pragma once

#include "vmm/kvm/x86/layout.h"

/* The requests to KVM that arch_init_vcpu and arch_prepare_vcpu make. */
#define ARCH_NEW_VCPU_REQUESTS(entry)                                                          \
	entry(KVM_SET_CPUID2), entry(KVM_GET_MSRS), entry(KVM_SET_MSRS), entry(KVM_GET_LAPIC), \
		entry(KVM_SET_LAPIC)

/* The requests to KVM that arch_save makes. */
/* clang-format off */
#define ARCH_SAVE_REQUESTS(entry) \
	entry(KVM_GET_CLOCK), entry(KVM_GET_DEBUGREGS), entry(KVM_GET_IRQCHIP), \
	entry(KVM_GET_LAPIC), entry(KVM_GET_MP_STATE), entry(KVM_GET_MSRS), entry(KVM_GET_REGS), \
	entry(KVM_GET_SREGS), entry(KVM_GET_TSC_KHZ), entry(KVM_GET_VCPU_EVENTS), \
	entry(KVM_GET_XCRS), entry(KVM_GET_XSAVE)
/* clang-format on */
