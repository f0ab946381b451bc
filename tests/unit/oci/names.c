#include "unit.h"

#include <signal.h>

#include "oci/names.h"

static void signals_are_numbers_or_names_in_any_case(void **unused)
{
	static const struct oci_name cases[] = {
		{ "0", 0 },
		{ "9", SIGKILL },
		{ "64", 64 },
		{ "kill", SIGKILL },
		{ "SigTerm", SIGTERM },
		{ "IO", SIGIO },
		{ "SIGSYS", SIGSYS },
		{ "RTMIN", 34 },
		{ "SIGRTMIN+3", 37 },
		{ "rtmax-1", 63 },
		{ "", -EINVAL },
		{ "65", -EINVAL },
		{ "-9", -EINVAL },
		{ "9x", -EINVAL },
		{ "SIG", -EINVAL },
		{ "RTMIN+31", -EINVAL },
		{ "RTMIN-1", -EINVAL },
		{ "RTMAX-", -EINVAL },
		{ "4294967305", -EINVAL },
	};
	struct bh_err err;

	for (size_t i = 0; i < bh_countof(cases); i++)
		assert_int_equal(oci_signal_parse(cases[i].name, &err), cases[i].value);
}

static void cpu_lists_hold_numbers_and_ranges(void **unused)
{
	static const char *const bad[] = { "3-1", "-1", "1-", "a", "1.5", "1024", "0-99999999999" };
	struct bh_err err;
	cpu_set_t set;

	assert_int_equal(oci_cpu_list_parse("0-2, 1023,1\n", &set, &err), 0);
	assert_int_equal(CPU_COUNT(&set), 4);
	assert_true(CPU_ISSET(1023, &set));
	assert_int_equal(oci_cpu_list_parse("", &set, &err), 0);
	assert_int_equal(CPU_COUNT(&set), 0);
	for (size_t i = 0; i < bh_countof(bad); i++)
		assert_int_equal(oci_cpu_list_parse(bad[i], &set, &err), -EINVAL);
}

static void tables_work_both_ways(void **unused)
{
	int flag = oci_value_of(oci_namespaces, "network");

	assert_string_equal(oci_name_of(oci_namespace_files, flag), "net");
	assert_int_equal(oci_value_of(oci_rlimits, NULL), -1);
	assert_null(oci_name_of(oci_rlimits, 99));
	for (int i = 0; oci_capabilities[i].name; i++)
		assert_int_equal(oci_capabilities[i].value, i);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(signals_are_numbers_or_names_in_any_case),
		cmocka_unit_test(cpu_lists_hold_numbers_and_ranges),
		cmocka_unit_test(tables_work_both_ways),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
