#include "unit.h"
#include "vmm/kvm/x86/msr.h"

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
	static const uint32_t expected[] = { MSR_TSC,
					     SPEC_CTRL,
					     MSR_TSX_CONTROL,
					     MSR_MTRR_DEFAULT_TYPE,
					     MSR_AMD_DECODE_CONFIG,
					     MSR_TSC_DEADLINE };
	struct msr_list saved;

	for (size_t i = 0; i < bh_countof(hosts); i++) {
		msr_choose_saved(&hosts[i], &saved);
		assert_int_equal(saved.count, bh_countof(expected));
		assert_memory_equal(saved.indices, expected, sizeof(expected));
	}
}

/* What the TSC of a new VM reads after these writes, by the rule of Linux 6.1. */
static uint64_t tsc_after(const struct msr_values *values, uint64_t hz)
{
	uint64_t tsc = 0;

	for (uint32_t i = 0; i < values->count; i++) {
		uint64_t written = values->entries[i].data;

		if (values->entries[i].index == MSR_TSC &&
		    (written >= tsc + hz || written + hz <= tsc))
			tsc = written;
	}
	return tsc;
}

static void an_old_kvm_takes_the_tsc_of_a_guest_that_booted_in_under_a_second(void **unused)
{
	const uint64_t khz = 2500000, saved = 700 * khz;
	struct msr_values values = { 3, .entries = { { SPEC_CTRL, 0, 1 },
						     { MSR_TSC, 0, saved },
						     { MSR_TSC_DEADLINE, 0, 2 } } };
	struct bh_err err;

	assert_int_equal(tsc_after(&values, 1000 * khz), 0);
	assert_int_equal(msr_force_tsc(&values, khz, &err), 0);
	assert_int_equal(tsc_after(&values, 1000 * khz), saved);
	assert_int_equal(values.entries[0].data, 1);
	assert_int_equal(values.entries[values.count - 1].data, 2);
	values.count = MSRS_MAX;
	assert_int_equal(msr_force_tsc(&values, khz, &err), -ENOTSUP);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_same_msrs_are_saved_whether_or_not_kvm_lists_tsx),
		cmocka_unit_test(an_old_kvm_takes_the_tsc_of_a_guest_that_booted_in_under_a_second),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
