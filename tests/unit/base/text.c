#include "unit.h"

#include "base/buffer.h"
#include "base/clock.h"
#include "base/err.h"
#include "base/log.h"

static void reader_zeroes_output_on_overrun_and_stays_overrun(void **unused)
{
	struct bh_reader r = { .next = (const uint8_t[]){ 1, 2, 3 }, .left = 3 };

	assert_int_equal(bh_read_le32(&r), 0);
	assert_true(r.overrun);
	assert_int_equal(bh_read_u8(&r), 0);
}

static void a_string_must_end_within_the_reader(void **unused)
{
	struct bh_reader r = { .next = (const uint8_t[]){ 'a', 0, 'b' }, .left = 3 };

	assert_string_equal(bh_read_string(&r), "a");
	assert_null(bh_read_string(&r));
}

static void errors_read_outermost_first_in_lower_case(void **unused)
{
	struct bh_err err;

	assert_int_equal(bh_fail(&err, ENOENT, "open %s", "f"), -ENOENT);
	assert_int_equal(bh_wrap(&err, "load"), -ENOENT);
	assert_string_equal(err.text, "load: open f: no such file or directory");
}

static void our_own_failure_does_not_read_as_a_missing_command(void **unused)
{
	struct bh_err err;

	assert_int_equal(bh_fail(&err, ENOENT, "Permission denied, then vmlinux"), -ENOENT);
	assert_int_equal(bh_err_own(&err), -ENOENT);
	assert_string_equal(err.text, "access refused, then vmlinux: it is missing");
}

static void timestamps_agree_with_the_c_library(void **unused)
{
	for (time_t s = 0; s < INT64_C(4200000000); s += 86400 * 7 - 1) {
		char ours[BH_TIMESTAMP_SIZE], theirs[BH_TIMESTAMP_SIZE];
		struct tm tm;

		strftime(theirs, sizeof(theirs), "%FT%T.000000042Z", gmtime_r(&s, &tm));
		assert_string_equal(bh_timestamp(s * BH_NS_PER_S + 42, ours), theirs);
	}
}

static void a_keyed_number_is_found_by_its_whole_key(void **unused)
{
	const char *text = "oom_kill_disable 1\nunder_oom 2\n\noom_kill 34\noom";

	assert_int_equal(bh_keyed_number(text, "oom_kill_disable"), 1);
	assert_int_equal(bh_keyed_number(text, "oom_kill"), 34);
	assert_int_equal(bh_keyed_number(text, "oom"), 0);
}

static void defanged_text_holds_no_escape(void **unused)
{
	char text[] = "a\x1b[2J\x9b\r\n";

	bh_defang(text);
	assert_string_equal(text, "a?[2J??\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reader_zeroes_output_on_overrun_and_stays_overrun),
		cmocka_unit_test(a_string_must_end_within_the_reader),
		cmocka_unit_test(errors_read_outermost_first_in_lower_case),
		cmocka_unit_test(our_own_failure_does_not_read_as_a_missing_command),
		cmocka_unit_test(timestamps_agree_with_the_c_library),
		cmocka_unit_test(a_keyed_number_is_found_by_its_whole_key),
		cmocka_unit_test(defanged_text_holds_no_escape),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
