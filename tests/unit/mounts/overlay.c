#include "unit.h"

#include "mounts/overlay.h"

static int bracket(void *unused, const char *path, enum overlay_role role, struct bh_buf *out,
		   struct bh_err *err)
{
	bh_buf_printf(out, "%c[%s]", "LUW"[role], path);
	return 0;
}

static void every_folder_is_visited_as_the_kernel_reads_it(void **unused)
{
	static const char *const cases[][2] = {
		{ "", "" },
		{ "lowerdir=/a:b::/c,xino=on", "lowerdir=L[/a]:L[b]::L[/c],xino=on" },
		{ "lowerdir=/a\\:b:/c\\,d:/\\e\\\\:/f\\",
		  "lowerdir=L[/a:b]:L[/c,d]:L[/e\\]:L[/f]" },
		{ "upperdir=/a:\\b,workdir=w", "upperdir=U[/a:b],workdir=W[w]" },
		{ "lowerdir=,lowerdir+=/a:\\b,datadir+=/c",
		  "lowerdir=,lowerdir+=L[/a:\\b],datadir+=L[/c]" },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		bh_auto(bh_buf_free) struct bh_buf out = { 0 };
		struct bh_err err;

		assert_int_equal(overlay_rewrite(cases[i][0], bracket, NULL, &out, &err), 0);
		assert_string_equal(bh_buf_text(&out), cases[i][1]);
	}
}

static void an_escaped_comma_cannot_hide_a_folder_in_another_option(void **unused)
{
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct bh_err err;

	assert_int_equal(overlay_rewrite("context=a\\,lowerdir=/b", bracket, NULL, &out, &err),
			 -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_folder_is_visited_as_the_kernel_reads_it),
		cmocka_unit_test(an_escaped_comma_cannot_hide_a_folder_in_another_option),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
