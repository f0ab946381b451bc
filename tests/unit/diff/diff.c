#include "diff/diff.h"

#include "base/clock.h"
#include "confined/confined.h"
#include "unit.h"

#define FILE_OF(text) ((struct diff_side){ S_IFREG | 0644, text, sizeof(text) - 1 })
#define ABSENT ((struct diff_side){ 0 })

static void assert_diff(const char *path, struct diff_side old, struct diff_side new,
			unsigned flags, const char *expected)
{
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct bh_err err;

	assert_works(diff_format(path, &old, &new, flags, &out, &err));
	assert_string_equal(bh_buf_text(&out), expected);
}

static void a_change_is_a_unified_diff(void **unused)
{
	assert_diff("f", FILE_OF("a\nb\n"), FILE_OF("a\nc\n"), 0,
		    "changed f\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n");
	assert_diff("f", FILE_OF("a\n"), ABSENT, DIFF_COLOR,
		    "\033[1mremoved f (mode 644)\033[m\n\033[31m-a\033[m\n");
	assert_diff("f", FILE_OF("a"), (struct diff_side){ S_IFLNK | 0777, "a", 1 }, 0,
		    "changed f (mode 644 -> symlink)\n");
}

static void names_and_contents_stay_text(void **unused)
{
	assert_diff("a\n\033[2J\\", ABSENT,
		    FILE_OF("\033]0;x\a\r\t\xc2\x9b \xe2\x80\xae \xf3\xa0\x81\x81 \xff é \xe2"), 0,
		    "added a\\x0a\\x1b[2J\\\\ (mode 644)\n"
		    "+\\x1b]0;x\\x07\\x0d\t\\u{9b} \\u{202e} \\u{e0041} \\xff é \\xe2\n");
}

static void a_nul_hides_a_file_only_if_the_caller_agrees(void **unused)
{
	assert_diff("f", FILE_OF("a\n"), FILE_OF("b\0\n"), 0,
		    "changed f\n(binary: 2 -> 3 bytes)\n");
	assert_diff("f", FILE_OF("a\n"), FILE_OF("b\0\n"), DIFF_BINARY_AS_TEXT,
		    "changed f\n@@ -1 +1 @@\n-a\n+b\\x00\n");
}

static int run_script(const char *script, int timeout_ms)
{
	const struct confined_job job = { .argv = (const char *[]){ "sh", "-c", script, NULL },
					  .deadline_ms = bh_now_ms() + timeout_ms };
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct bh_err err;

	return confined_run(&job, BH_KIB, &out, &err);
}

static void a_confined_program_sees_nothing_and_starts_nothing(void **unused)
{
	assert_int_equal(run_script("test -e /usr/bin && ! test -e /etc/passwd", 60000), 0);
	assert_int_not_equal(run_script("echo >/made", 60000), 0);
	assert_int_not_equal(run_script("/bin/true && exit 0", 60000), 0);
	assert_int_equal(run_script("while echo more; do :; done", 60000), -EFBIG);
	assert_int_equal(run_script("while :; do :; done", 50), -ETIMEDOUT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_change_is_a_unified_diff),
		cmocka_unit_test(names_and_contents_stay_text),
		cmocka_unit_test(a_nul_hides_a_file_only_if_the_caller_agrees),
		cmocka_unit_test(a_confined_program_sees_nothing_and_starts_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
