/* What the files of this folder share. */
#pragma once

#include "vm/kvm/arch.h"
#include "vm/kvm/x86/cpuid.h"
#include "vm/kvm/x86/msr.h"

struct arch {
	struct cpuid cpuid;
	struct msr_list msrs; /* empty in a clone, which is never saved */
};
