/* What the files of this folder share. */
#pragma once

#include "vmm/kvm/arch.h"
#include "vmm/kvm/x86/cpuid.h"
#include "vmm/kvm/x86/msr.h"

struct arch {
	struct cpuid cpuid;
	struct msr_list msrs; /* empty in a machine that is never saved */
};
