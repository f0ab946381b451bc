#include "unit.h"

#include "agent/checkpoint/criu.h"
#include "agent/checkpoint/x86/cpu.h"

static void a_cpu_may_have_more_instructions_but_not_fewer(void **unused)
{
	struct bh_err err;

	assert_int_equal(cpu_check_compatible(" sse4_2 avx mpx", " avx avx2 sse4_2", &err), 0);
	assert_int_equal(cpu_check_compatible(" avx avx2", " avx avx2x", &err), -ENOTSUP);
	assert_contains(err.text, "with avx2, which this one lacks");
}

static void a_cpu_must_have_the_same_registers(void **unused)
{
	struct bh_err err;

	assert_int_equal(cpu_check_compatible(" avx", " avx avx512f", &err), -ENOTSUP);
	assert_contains(err.text, "without the registers of avx512f");
	assert_int_equal(cpu_check_compatible(" avx", " avx mpx", &err), -ENOTSUP);
	assert_int_equal(cpu_check_compatible(" avx ospke", " avx", &err), -ENOTSUP);
}

static void flags_name_the_bits_that_are_set(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf flags = { 0 };

	cpu_name_bits(0x80000401, "0:sse3 1:absent 10:3dnow 31:last", &flags);
	assert_string_equal(bh_buf_text(&flags), " sse3 3dnow last");
}

#define assert_agrees(flags, ours, theirs) \
	assert_int_equal(strstr(flags, " " ours " ") != NULL, __builtin_cpu_supports(theirs) != 0)

static void flags_agree_with_the_compiler_about_this_cpu(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf flags = { 0 };

	cpu_read_flags(&flags);
	bh_buf_printf(&flags, " ");
	assert_agrees(bh_buf_text(&flags), "sse4_2", "sse4.2");
	assert_agrees(bh_buf_text(&flags), "sse4a", "sse4a");
	assert_agrees(bh_buf_text(&flags), "avx", "avx");
	assert_agrees(bh_buf_text(&flags), "bmi2", "bmi2");
	assert_agrees(bh_buf_text(&flags), "avx512f", "avx512f");
	assert_agrees(bh_buf_text(&flags), "gfni", "gfni");
	assert_agrees(bh_buf_text(&flags), "xop", "xop");
}

static void a_summary_has_the_errors_that_explain(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf summary = { 0 };

	criu_summarize("Error (criu/util.c:642): exited, status=1\n"
		       "Warn  (criu/a.c:1): never mind\n"
		       "(00.5) Error (criu/b.c:2): cause\n"
		       "Error (criu/c.c:3): effect (of it): here\n"
		       "Error (criu/cr-dump.c:2053): Dumping FAILED.\n"
		       "Error (cut short",
		       &summary);
	assert_string_equal(bh_buf_text(&summary), "cause; effect (of it): here");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_cpu_may_have_more_instructions_but_not_fewer),
		cmocka_unit_test(a_cpu_must_have_the_same_registers),
		cmocka_unit_test(flags_name_the_bits_that_are_set),
		cmocka_unit_test(flags_agree_with_the_compiler_about_this_cpu),
		cmocka_unit_test(a_summary_has_the_errors_that_explain),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
