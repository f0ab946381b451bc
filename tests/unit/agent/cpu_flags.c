/* Which checkpoints a guest takes, now that the kvm engine may hide AMX from it. */
#include "agent/checkpoint/x86/cpu.h"
#include "unit.h"

static void amx_is_missed_only_if_it_could_have_been_used(void **unused)
{
	struct bh_err err;

	assert_int_equal(cpu_check_compatible(" avx amx_bf16 amx_int8", " avx", &err), 0);
	assert_int_equal(cpu_check_compatible(" amx_tile amx_int8", " amx_tile", &err), -ENOTSUP);
	assert_int_equal(cpu_check_compatible(" avx2 amx_int8", "", &err), -ENOTSUP);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(amx_is_missed_only_if_it_could_have_been_used),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
