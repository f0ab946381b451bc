/* What is accepted because the repository had it. */
#include "workspace.h"

#define BRANCHES                                                                           \
	"git init -q; commit; git branch none; for v in 1 2; do echo $v >.envrc; commit\n" \
	"git branch v$v; done\n"

/* Commits a version on the branch "side", and leaves the work tree alone. */
#define COMMIT_ASIDE                                                 \
	"b=$(echo evil | git hash-object -w --stdin)\n"              \
	"t=$(printf '100644 blob %s\\t.envrc\\n' $b | git mktree)\n" \
	"git branch side $(git commit-tree -m 2 -p $(git commit-tree -m 1 -p main $t) $t)\n"

static void a_version_from_another_branch_is_accepted(void **unused)
{
	in_workspace(BRANCHES);
	assert_string_equal(run("echo 1 | put .envrc"), "");
	in_workspace("grep -qx 1 .envrc; no_stores");
	assert_string_equal(run("echo 3 | put .envrc"), ".envrc");
}

static void so_is_one_that_only_an_older_commit_has(void **unused)
{
	setenv("GIT_DEFAULT_HASH", "sha256", 1);
	in_workspace(BRANCHES "git branch -qD v1; git gc -q");
	assert_string_equal(run("echo 1 | put .envrc"), "");
}

static void the_path_and_the_mode_must_match(void **unused)
{
	in_workspace(BRANCHES);
	assert_string_equal(run("echo 1 | put .npmrc; echo 1 | put .envrc; chmod +x $S/.envrc.new"),
			    ".envrc .npmrc");
}

static void converted_line_ends_match(void **unused)
{
	in_workspace(BRANCHES "printf '2\\r\\n' >.envrc");
	assert_string_equal(run("printf '1\\r\\n' | put .envrc"), "");
}

static void a_removal_is_accepted_if_the_users_branch_lacks_the_file(void **unused)
{
	in_workspace(BRANCHES "file .npmrc");
	assert_string_equal(run("gone .envrc"), ".envrc");
	assert_string_equal(run("git rm -q --cached .envrc; git commit -qm remove"), ".envrc");
	assert_string_equal(run("git symbolic-ref HEAD refs/heads/none; gone .npmrc"), ".npmrc");
}

static void what_a_sandbox_committed_counts_in_no_later_run(void **unused)
{
	in_workspace(BRANCHES);
	assert_string_equal(run(COMMIT_ASIDE), "");
	in_workspace("git branch -f side $(git commit-tree -m mine -p side^ side^{tree})");
	assert_string_equal(run("echo evil | put .envrc"), ".envrc");
	assert_string_equal(run(":"), ".envrc");
}

static void nor_if_its_run_was_killed(void **unused)
{
	in_workspace(BRANCHES);
	begin_run();
	in_workspace(COMMIT_ASIDE);
	assert_string_equal(run("echo evil | put .envrc"), ".envrc");
}

static void nor_if_it_hid_its_commits_for_a_while(void **unused)
{
	in_workspace(BRANCHES);
	assert_string_equal(run(COMMIT_ASIDE "mv .git/objects .git/away"), "");
	in_workspace("mv .git/away .git/objects");
	assert_string_equal(run("echo evil | put .envrc"), ".envrc");
}

static void nor_if_it_made_the_repository(void **unused)
{
	assert_string_equal(run(BRANCHES "withhold .envrc"), ".envrc");
	assert_string_equal(run(":"), ".envrc");
}

static void a_forged_object_vouches_for_nothing(void **unused)
{
	in_workspace(BRANCHES);
	assert_string_equal(run(COMMIT_ASIDE
				"o() { git rev-parse $1 | sed 's,..,.git/objects/&/,'; }\n"
				"cp -f $(o $t) $(o v1^{tree}); echo evil | put .envrc"),
			    ".envrc");
}

static void what_the_user_commits_or_accepts_later_counts(void **unused)
{
	in_workspace(BRANCHES);
	assert_string_equal(
		run(COMMIT_ASIDE "git commit -q --allow-empty -m x; echo evil | put .envrc"),
		".envrc");
	assert_string_equal(decide(REVIEW_ACCEPT, ""), "");
	in_workspace("echo mine >.envrc; commit");
	assert_string_equal(run("echo evil | put .envrc"), "");
	assert_string_equal(run("echo mine | put .envrc"), "");
}

static void an_old_symlink_waits_unless_its_target_is_protected(void **unused)
{
	in_workspace(
		"git init -q; ln -s AGENTS.md CLAUDE.md; ln -s env.sh .envrc; commit; rm CLAUDE.md .envrc");
	assert_string_equal(run("git checkout -q .; withhold CLAUDE.md .envrc"), ".envrc");
}

static void an_old_included_file_waits_if_it_points_elsewhere(void **unused)
{
	in_workspace(
		"git init -q; git config -f shared core.hooksPath old; commit; : >shared; commit\n"
		"git config include.path ../shared");
	assert_string_equal(run("git show HEAD^:shared | put shared"), "shared");
}

static void a_damaged_record_vouches_for_nothing(void **unused)
{
	in_workspace(BRANCHES);
	run(COMMIT_ASIDE);
	shell("truncate -s 0 data/review/*");
	assert_string_equal(run("echo evil | put .envrc"), ".envrc");
}

static void the_users_uncommitted_edit_is_not_overwritten(void **unused)
{
	in_workspace(BRANCHES "echo mine >.envrc; git add .envrc");
	assert_string_equal(run("echo 1 | put .envrc"), ".envrc");
	in_workspace("grep -qx mine .envrc");
}

static void a_version_that_a_reset_left_behind_is_no_edit(void **unused)
{
	in_workspace(BRANCHES "git branch -qD v2");
	assert_string_equal(run("git reset -q v1; echo 1 | put .envrc"), "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_version_from_another_branch_is_accepted),
		TEST(so_is_one_that_only_an_older_commit_has),
		TEST(the_path_and_the_mode_must_match),
		TEST(converted_line_ends_match),
		TEST(a_removal_is_accepted_if_the_users_branch_lacks_the_file),
		TEST(what_a_sandbox_committed_counts_in_no_later_run),
		TEST(nor_if_its_run_was_killed),
		TEST(nor_if_it_hid_its_commits_for_a_while),
		TEST(nor_if_it_made_the_repository),
		TEST(a_forged_object_vouches_for_nothing),
		TEST(what_the_user_commits_or_accepts_later_counts),
		TEST(an_old_symlink_waits_unless_its_target_is_protected),
		TEST(an_old_included_file_waits_if_it_points_elsewhere),
		TEST(a_damaged_record_vouches_for_nothing),
		TEST(the_users_uncommitted_edit_is_not_overwritten),
		TEST(a_version_that_a_reset_left_behind_is_no_edit),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
