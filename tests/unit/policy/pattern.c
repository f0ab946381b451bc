#include "unit.h"

#include "policy/pattern.h"

static enum policy_match by_default(const char *path)
{
	enum policy_match strongest = POLICY_MATCH_NONE;

	for (size_t i = 0; policy_default_patterns[i]; i++) {
		enum policy_match match = policy_pattern_match(policy_default_patterns[i], path);

		strongest = bh_max(strongest, match);
	}
	return strongest;
}

static void assert_all(const char *const *paths, enum policy_match expected)
{
	for (; *paths; paths++)
		if (by_default(*paths) != expected)
			fail_msg("%s matches as %d", *paths, by_default(*paths));
}

static void the_defaults_hold_at_any_depth_and_in_any_case(void **unused)
{
	assert_all((const char *[]){ ".bashrc", "a/b/.zshrc", "CLAUDE.md", "docs/claude.MD",
				     ".git/config", "sub/.git/hooks", ".git/hooks/pre-commit",
				     ".git/commondir", ".git/modules/a/config",
				     ".git/modules/a/b/hooks/x", ".github/copilot-instructions.md",
				     ".mcp.json", ".vscode/tasks.json", "x.code-workspace", NULL },
		   POLICY_MATCH_PROTECTED);
}

static void what_git_commit_writes_is_not_protected(void **unused)
{
	assert_all((const char *[]){ ".git/index.lock", ".git/index", ".git/objects/ab/cdef",
				     ".git/refs/heads/config", ".git/refs/heads/hooks/fix",
				     ".git/logs/HEAD", ".git/COMMIT_EDITMSG",
				     ".git/modules/a/index", "config", "src/hooks/use.js",
				     "CLAUDE.md.bak", "my.bashrc", ".github/workflows/ci.yml",
				     NULL },
		   POLICY_MATCH_NONE);
}

static void folders_on_the_way_are_told_apart(void **unused)
{
	assert_all(
		(const char *[]){ ".git", "sub/.git", ".git/modules", ".github", ".config", NULL },
		POLICY_MATCH_ANCESTOR);
}

static void stars_stay_within_a_part(void **unused)
{
	assert_int_equal(policy_pattern_match("a*b*c", "x/aXbbYc"), POLICY_MATCH_PROTECTED);
	assert_int_equal(policy_pattern_match("a*c", "a/c"), POLICY_MATCH_NONE);
	assert_int_equal(policy_pattern_match("a/*/c", "a/b/b/c"), POLICY_MATCH_NONE);
	assert_int_equal(policy_pattern_match("a/**/c", "a/b/b/c"), POLICY_MATCH_PROTECTED);
	assert_int_equal(policy_pattern_match("a/**/c", "a/c"), POLICY_MATCH_PROTECTED);
	assert_int_equal(policy_pattern_match("a/b", "a/a/b"), POLICY_MATCH_PROTECTED);
}

static void bad_patterns_are_refused_and_the_defaults_are_not(void **unused)
{
	static const char *const bad[] = { "",	   "/etc",    "a/../b", "./a",	  "**/a",
					   "a/**", "*.{a,b}", "a?",	"*.[ch]", "a\\b",
					   "!a",   "~/.ssh",  " a",	"a\r" };
	struct bh_err err;

	for (size_t i = 0; i < bh_countof(bad); i++)
		assert_int_equal(policy_pattern_check(bad[i], &err), -EINVAL);
	for (size_t i = 0; policy_default_patterns[i]; i++)
		assert_int_equal(policy_pattern_check(policy_default_patterns[i], &err), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_defaults_hold_at_any_depth_and_in_any_case),
		cmocka_unit_test(what_git_commit_writes_is_not_protected),
		cmocka_unit_test(folders_on_the_way_are_told_apart),
		cmocka_unit_test(stars_stay_within_a_part),
		cmocka_unit_test(bad_patterns_are_refused_and_the_defaults_are_not),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
