/* The host's processor and packages on x86. */
#include <cpuid.h>

#include "vm/arch.h"

#define CPUID_VMX (1 << 5) /* in ECX of leaf 1 */
#define CPUID_SVM (1 << 2) /* in ECX of leaf 0x80000001 */

const char *const vm_arch_qemu_paths[] = {
	"/usr/bin/qemu-system-x86_64",
	"/usr/local/bin/qemu-system-x86_64",
	NULL,
};
const char vm_arch_qemu_package[] = "qemu-system-x86";
const char vm_arch_kvm_modules[] = "kvm_intel or kvm_amd";

int vm_arch_check_processor(struct bh_err *err)
{
	unsigned eax, ebx, ecx, edx;

	if ((__get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & CPUID_VMX) ||
	    (__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && ecx & CPUID_SVM))
		return 0;
	return bh_refuse(err, ENOTSUP,
			 "the CPU has neither vmx nor svm: turn on virtualization in the "
			 "firmware, or nested virtualization for this machine");
}

unsigned vm_arch_processor_model(void)
{
	unsigned model = 0, unused;

	__get_cpuid(1, &model, &unused, &unused, &unused);
	return model;
}
