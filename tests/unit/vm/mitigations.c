#include "vm/mitigations.h"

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

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_a_last_and_plain_off_disables_mitigations),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
