#include "vmm/cmdline.h"
#include "base/alloc.h"
#include "unit.h"

static void only_a_last_and_plain_off_disables_mitigations(void **unused)
{
	assert_true(vm_cmdline_disables_mitigations("quiet mitigations=off\n"));
	assert_true(vm_cmdline_disables_mitigations("mitigations=auto mitigations=off ro"));
	assert_false(vm_cmdline_disables_mitigations(""));
	assert_false(vm_cmdline_disables_mitigations("mitigations=off mitigations=auto,nosmt"));
	assert_false(vm_cmdline_disables_mitigations("i915.mitigations=off mitigations=offish"));
	assert_false(vm_cmdline_disables_mitigations("ro -- mitigations=off"));
}

static void a_guest_keeps_its_mitigations_unless_told_otherwise(void **unused)
{
	bh_auto(bh_freep) char *with = vm_kernel_cmdline(VM_ENGINE_KVM, true, false);
	bh_auto(bh_freep) char *without = vm_kernel_cmdline(VM_ENGINE_KVM, false, false);

	assert_false(vm_cmdline_disables_mitigations(with));
	assert_true(vm_cmdline_disables_mitigations(without));
}

static void only_an_emulated_guest_clears_new_pages_and_does_without_kvm_clock(void **unused)
{
	for (enum vm_engine engine = VM_ENGINE_KVM; engine <= VM_ENGINE_QEMU_TCG; engine++) {
		bh_auto(bh_freep) char *cmdline = vm_kernel_cmdline(engine, true, false);
		bool emulated = engine == VM_ENGINE_QEMU_TCG;

		assert_non_null(strstr(cmdline, emulated ? "init_on_alloc=1" : "init_on_alloc=0"));
		assert_int_equal(!strstr(cmdline, "clocksource=kvm-clock"), emulated);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_last_and_plain_off_disables_mitigations),
		cmocka_unit_test(a_guest_keeps_its_mitigations_unless_told_otherwise),
		cmocka_unit_test(
			only_an_emulated_guest_clears_new_pages_and_does_without_kvm_clock),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
