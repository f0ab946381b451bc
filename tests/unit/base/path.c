#include "unit.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"

/* A scratch folder that holds root/, in which the links are, and outside/. */
static char *top;
static int top_fd, root_fd;

static int make_tree(void **unused)
{
	top = bh_format("%s/path.XXXXXX", getenv("TMPDIR") ?: "/tmp");
	top_fd = open(mkdtemp(top) ?: "", O_PATH | O_CLOEXEC);
	if (mkdirat(top_fd, "root", 0700) < 0 || mkdirat(top_fd, "outside", 0700) < 0)
		return -1;
	root_fd = openat(top_fd, "root", O_PATH | O_CLOEXEC);
	return mkdirat(root_fd, "dir", 0700) || symlinkat("../../outside", root_fd, "dir/up") ||
	       symlinkat("/dir/new/deep", root_fd, "dangling") ||
	       symlinkat("loop", root_fd, "loop");
}

static int remove_tree(void **unused)
{
	struct bh_err err;
	int result = bh_remove_tree(AT_FDCWD, top, &err);

	free(top);
	return result;
}

static void paths_resolve_as_if_the_root_were_the_top(void **unused)
{
	static const char *const cases[][2] = {
		{ "", "/" },
		{ "/../..", "/" },
		{ "dir/./missing//x/", "/dir/missing/x" },
		{ "/dir/up/x", "/outside/x" },
		{ "/dangling/../y", "/dir/new/y" },
	};

	for (size_t i = 0; i < bh_countof(cases); i++) {
		bh_auto(bh_freep) char *resolved = NULL;
		struct bh_err err;

		assert_int_equal(bh_resolve_in_root(root_fd, cases[i][0], &resolved, &err), 0);
		assert_string_equal(resolved, cases[i][1]);
	}
}

static void a_loop_of_links_is_an_error(void **unused)
{
	struct bh_err err;

	assert_int_equal(bh_make_in_root(root_fd, "/loop/x", S_IFDIR, &err), -ELOOP);
}

static void what_is_made_through_a_link_stays_in_the_root(void **unused)
{
	struct bh_err err;
	bh_auto(bh_closep) int fd = bh_make_in_root(root_fd, "/dir/up/a/file", S_IFREG, &err);
	struct stat made;

	assert_true(fd >= 0);
	assert_int_equal(fstatat(root_fd, "outside/a/file", &made, 0), 0);
	assert_true(S_ISREG(made.st_mode));
	assert_int_equal(faccessat(top_fd, "outside/a", F_OK, 0), -1);
}

static void within_goes_by_whole_names(void **unused)
{
	assert_true(bh_path_within("/a/b", "/a"));
	assert_true(bh_path_within("/a", "/a"));
	assert_true(bh_path_within("/a", "/"));
	assert_false(bh_path_within("/ab", "/a"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(paths_resolve_as_if_the_root_were_the_top),
		cmocka_unit_test(a_loop_of_links_is_an_error),
		cmocka_unit_test(what_is_made_through_a_link_stays_in_the_root),
		cmocka_unit_test(within_goes_by_whole_names),
	};

	return cmocka_run_group_tests(tests, make_tree, remove_tree);
}
