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

static void an_errno_implies_a_kind_which_wrapping_keeps(void **unused)
{
	struct bh_err err;

	bh_err_set(&err, ENOENT, true, "open vmlinux");
	assert_int_equal(err.kind, BH_ERR_INTERNAL);
	assert_int_equal(bh_blame_caller(&err), -ENOENT);
	assert_int_equal(err.kind, BH_ERR_INVALID);

	bh_err_set(&err, ENOSPC, true, "write");
	bh_blame_caller(&err);
	assert_int_equal(err.kind, BH_ERR_EXHAUSTED);

	assert_int_equal(bh_refuse_because(&err, BH_REASON_PAUSED, EBUSY, "paused"), -EBUSY);
	bh_err_prepend(&err, "exec");
	assert_int_equal(err.kind, BH_ERR_CONFLICT);
	assert_int_equal(err.reason, BH_REASON_PAUSED);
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
		cmocka_unit_test(an_errno_implies_a_kind_which_wrapping_keeps),
		cmocka_unit_test(timestamps_agree_with_the_c_library),
		cmocka_unit_test(a_keyed_number_is_found_by_its_whole_key),
		cmocka_unit_test(defanged_text_holds_no_escape),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
