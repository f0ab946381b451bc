#include "vmm/cmdline.h"
#include "base/alloc.h"
#include "unit.h"

static void a_guest_keeps_its_mitigations_unless_told_otherwise(void **unused)
{
	bh_auto(bh_freep) char *with = vm_kernel_cmdline(VM_ENGINE_KVM, 1, true, false);
	bh_auto(bh_freep) char *without = vm_kernel_cmdline(VM_ENGINE_KVM, 1, false, false);

	assert_null(strstr(with, "mitigations="));
	assert_non_null(strstr(without, " mitigations=off "));
}

static void only_an_emulated_guest_clears_new_pages_and_does_without_kvm_clock(void **unused)
{
	for (enum vm_engine engine = VM_ENGINE_KVM; engine <= VM_ENGINE_QEMU_TCG; engine++) {
		bh_auto(bh_freep) char *cmdline = vm_kernel_cmdline(engine, 1, true, false);
		bool emulated = engine == VM_ENGINE_QEMU_TCG;

		assert_non_null(strstr(cmdline, emulated ? "init_on_alloc=1" : "init_on_alloc=0"));
		assert_int_equal(!strstr(cmdline, "clocksource=kvm-clock"), emulated);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_guest_keeps_its_mitigations_unless_told_otherwise),
		cmocka_unit_test(
			only_an_emulated_guest_clears_new_pages_and_does_without_kvm_clock),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
