#include "unit.h"
#include "vm/kvm/x86/msr.h"

#define SPEC_CTRL 0x48
#define VMX_BASIC 0x480
#define KVM_WALL_CLOCK 0x11

static void the_same_msrs_are_saved_whether_or_not_kvm_lists_tsx(void **unused)
{
	static const struct msr_list hosts[] = {
		{ 5, { MSR_TSC_DEADLINE, MSR_TSC, SPEC_CTRL, VMX_BASIC, KVM_WALL_CLOCK } },
		{ 5, { MSR_TSC, SPEC_CTRL, MSR_TSX_CONTROL, MSR_TSC_DEADLINE, VMX_BASIC } },
		{ 2, { MSR_TSC, SPEC_CTRL } },
	};
	static const uint32_t expected[] = { MSR_TSC, SPEC_CTRL, MSR_TSX_CONTROL,
					     MSR_MTRR_DEFAULT_TYPE, MSR_TSC_DEADLINE };
	struct msr_list saved;

	for (size_t i = 0; i < bh_countof(hosts); i++) {
		msr_choose_saved(&hosts[i], &saved);
		assert_int_equal(saved.count, bh_countof(expected));
		assert_memory_equal(saved.indices, expected, sizeof(expected));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_same_msrs_are_saved_whether_or_not_kvm_lists_tsx),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
