/* What this folder needs to know of the host's architecture. The folder of that name defines it. */
#pragma once

#include "base/err.h"

/* The usual places of QEMU's program, up to a NULL. */
extern const char *const vm_arch_qemu_paths[];

/* The names of QEMU's package and of KVM's modules, for messages. */
extern const char vm_arch_qemu_package[], vm_arch_kvm_modules[];

/* Fails, with the remedy, unless the processor has hardware virtualization. */
int vm_arch_check_processor(struct bh_err *err);

/* Returns a number that tells one model of processor from another. */
unsigned vm_arch_processor_model(void);
