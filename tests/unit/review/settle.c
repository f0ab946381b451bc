/* What is accepted for what it says. */
#include "workspace.h"

#include "protocol/held.h"

#define NEW_WORK_TREE "git worktree add -q tree; withhold tree/.git .git/worktrees/tree/commondir\n"

static void a_new_repository_is_accepted_whole(void **unused)
{
	assert_string_equal(
		run("git init -q app; git init -q --bare b.git; mkdir .vscode\n"
		    "withhold app/.git/config app/.git/hooks b.git/config b.git/hooks .vscode"),
		"");
	in_workspace("no_stores; test -x app/.git/hooks/update.sample; test -d .vscode\n"
		     "test $(git -C b.git config core.bare) = true");
}

static void a_hook_and_a_command_wait_while_the_rest_is_accepted(void **unused)
{
	assert_string_equal(run("git init -q; program .git/hooks/pre-commit\n"
				"git config core.pager x; withhold .git/config .git/hooks"),
			    ".git/config .git/hooks/pre-commit");
	in_workspace("test ! -e .git/config; test ! -e .git/hooks/pre-commit");
	assert_string_equal(decide(REVIEW_DROP, ""), "");
	in_workspace("no_stores; test -e .git/hooks/update.sample");
}

static void a_version_that_changes_nothing_disappears(void **unused)
{
	in_workspace("file .envrc");
	assert_string_equal(run("put .envrc <.envrc; gone .npmrc; : >$S/x.tmp"), "");
	in_workspace("no_stores");
}

static void a_removed_repository_leaves_only_its_real_hooks(void **unused)
{
	in_workspace("git init -q a; git init -q b; program b/.git/hooks/pre-push");
	assert_string_equal(
		run("for r in a b; do (cd $r/.git; rm -r $(ls | grep -v 'config\\|hooks')\n"
		    "gone config; gone hooks; mkdir $S/hooks.dir\n"
		    "for f in $(ls hooks); do : >$S/hooks.dir/$f.gone; done); gone $r/.git; gone $r; done"),
		"b/.git/hooks/pre-push");
	assert_string_equal(decide(REVIEW_ACCEPT, ""), "");
	in_workspace("test -z \"$(ls -A)\"");
}

static void a_new_work_tree_is_accepted_with_its_files(void **unused)
{
	in_workspace(
		"git init -q; file CLAUDE.md; program h/pre-commit; commit; git config core.hooksPath h");
	assert_string_equal(run(NEW_WORK_TREE "withhold tree/CLAUDE.md"), "");
	in_workspace("test -z \"$(git -C tree status --porcelain)\"");
}

static void a_removed_work_tree_leaves_only_what_git_lacks(void **unused)
{
	in_workspace(
		"git init -q; file CLAUDE.md; commit; for t in a b c; do git worktree add -q $t; done\n"
		"file b/.envrc c/kept");
	assert_string_equal(
		run("for t in a b c; do gone $t/.git; gone $t/CLAUDE.md; rm .git/worktrees/$t/HEAD\n"
		    "gone .git/worktrees/$t/commondir; done; gone a; gone b; gone b/.envrc"),
		"b/.envrc c/CLAUDE.md");
	in_workspace("test ! -e a");
}

static void a_work_tree_with_other_hooks_waits(void **unused)
{
	in_workspace("git init -q; commit; git config core.hooksPath h");
	assert_string_equal(run(NEW_WORK_TREE "program tree/h/pre-commit"), "tree/.git");
}

static void a_submodule_is_accepted(void **unused)
{
	shell("git init -q lib; git -C lib commit -q --allow-empty -m 1; git init -q w");
	assert_string_equal(run("git submodule -q add ~/lib deps/lib; M=.git/modules/deps/lib\n"
				"withhold .gitmodules deps/lib/.git $M/config $M/hooks"),
			    "");
	in_workspace("git -C deps/lib log >/dev/null");
}

static void pointers_to_unprotected_folders_wait(void **unused)
{
	in_workspace("git init -q; commit");
	assert_string_equal(
		run("mkdir a b evil; file evil/config .git/worktrees/x/config\n"
		    "echo gitdir: ../evil | put a/.git; echo ../evil | put .git/commondir\n"
		    "echo gitdir: ../.git/worktrees/x | put b/.git"),
		".git/commondir a/.git b/.git");
}

static void a_work_tree_may_not_be_moved_onto_hooks(void **unused)
{
	in_workspace("git init -q; mkdir -p .git/modules/m");
	assert_string_equal(
		run("printf '[core]\\nworktree=../../hooks' | put .git/modules/m/config"),
		".git/modules/m/config");
}

static void another_programs_config_is_not_judged_as_gits(void **unused)
{
	in_workspace("mkdir -p .cargo/objects .cargo/refs; file .cargo/HEAD");
	assert_string_equal(run("printf '[user]\\nname=\"a\"' | put .cargo/config"),
			    ".cargo/config");
}

static void a_rebase_waits_only_if_it_runs_a_program(void **unused)
{
	in_workspace("git init -q; mkdir .git/rebase-merge");
	assert_string_equal(run("echo pick 1a2b | put .git/rebase-merge/git-rebase-todo"), "");
	assert_string_equal(run("echo exec make | put .git/rebase-merge/git-rebase-todo"),
			    ".git/rebase-merge/git-rebase-todo");
}

static void a_later_change_by_the_user_is_not_overwritten(void **unused)
{
	in_workspace("git init -q");
	assert_string_equal(
		run("(cat .git/config; echo '[gc] auto=0') | put .git/config\n"
		    "until [ .git/config -nt .git/$S/.gitignore ]; do git config user.name me; done"),
		".git/config");
	assert_string_equal(run(":"), ".git/config");
}

static void a_hidden_file_is_never_overwritten(void **unused)
{
	bh_auto(review_closep) struct review *review = NULL;

	in_workspace("echo secret >.env");
	assert_string_equal(run("file $(entry .env).own $(entry .env.local).own"), ".env");
	review = open_review();
	assert_contains(decide_in(review, REVIEW_ACCEPT, ""), "never overwritten");
	in_workspace("grep -q secret .env; test -e .env.local");
}

static void nothing_is_settled_while_a_sandbox_runs(void **unused)
{
	struct flock lock = { .l_type = F_RDLCK, .l_start = HELD_LOCK_OFFSET, .l_len = 1 };
	bh_auto(bh_closep) int fd = open(home, O_RDONLY | O_CLOEXEC);
	struct review *review;

	assert_int_equal(fcntl(fd, F_OFD_SETLK, &lock), 0);
	assert_string_equal(run("git init -q; withhold .git/config"), ".git/config");
	review = open_review();
	assert_true(review_is_unsettled(review));
	assert_contains(decide_in(review, REVIEW_DROP, ""), "a sandbox is running");
	review_close(review);
	bh_closep(&fd);
	assert_string_equal(end_run(), "");
}

static void a_work_tree_among_dependencies_with_other_hooks_waits(void **unused)
{
	in_workspace("git init -q; commit; git config core.hooksPath .githooks");
	assert_string_equal(
		run("git worktree add -q vendor/t; program vendor/t/.githooks/pre-commit\n"
		    "withhold vendor/t/.git .git/worktrees/t/commondir"),
		"vendor/t/.git");
}

static void an_index_that_leads_out_of_the_work_tree_is_held(void **unused)
{
	in_workspace("for r in a b c; do git init -q $r; file $r/xgit/hooks/h $r/yy/f $r/...\n"
		     "git -C $r add -A; done; git -C c update-index --split-index");
	assert_string_equal(run("forge() { head -c -20 $1 | sed $2 >body\n"
				"{ cat body; openssl sha1 -binary body; } >$1; }\n"
				"forge a/.git/index s/xgit/.git/; forge b/.git/index s/yy/../"),
			    "a/.git/index b/.git/index");
	in_workspace("git -C a checkout -q . 2>/dev/null || :; test ! -e a/.git/hooks/h");
	assert_string_equal(decide(REVIEW_DROP, ""), "");
	in_workspace("no_stores; git -C a reset -q");
}

static void an_index_of_any_honest_kind_stays(void **unused)
{
	assert_string_equal(
		run("for r in a b c d; do git init -q $r; (cd $r; file x/f y/f; commit); done\n"
		    "git -C a sparse-checkout set --sparse-index x; file a/x/new; git -C a add x\n"
		    "git -C b -c index.threads=2 update-index --index-version 4\n"
		    "git -C c config include.path '~/work'; git -C d config core.hooksPath '~nobody-here/h'"),
		"");
}

static void an_unreadable_index_is_held_if_the_run_wrote_it(void **unused)
{
	in_workspace("git init -q");
	assert_string_equal(run("file .git/index"), ".git/index");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_new_repository_is_accepted_whole),
		TEST(a_hook_and_a_command_wait_while_the_rest_is_accepted),
		TEST(a_version_that_changes_nothing_disappears),
		TEST(a_removed_repository_leaves_only_its_real_hooks),
		TEST(a_new_work_tree_is_accepted_with_its_files),
		TEST(a_removed_work_tree_leaves_only_what_git_lacks),
		TEST(a_work_tree_with_other_hooks_waits),
		TEST(a_submodule_is_accepted),
		TEST(pointers_to_unprotected_folders_wait),
		TEST(a_work_tree_may_not_be_moved_onto_hooks),
		TEST(another_programs_config_is_not_judged_as_gits),
		TEST(a_rebase_waits_only_if_it_runs_a_program),
		TEST(a_later_change_by_the_user_is_not_overwritten),
		TEST(a_hidden_file_is_never_overwritten),
		TEST(nothing_is_settled_while_a_sandbox_runs),
		TEST(a_work_tree_among_dependencies_with_other_hooks_waits),
		TEST(an_index_that_leads_out_of_the_work_tree_is_held),
		TEST(an_index_of_any_honest_kind_stays),
		TEST(an_unreadable_index_is_held_if_the_run_wrote_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
