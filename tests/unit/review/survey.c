#include "workspace.h"

#include "git/jailed.h"

static void assert_holds(const char *names)
{
	bh_auto(bh_freep) char *held = bh_format(" %s ", begin_run());
	bh_auto(bh_freep) char *copy = bh_strdup(names);

	for (char *rest = copy, *name; (name = strsep(&rest, " "));) {
		bh_auto(bh_freep) char *word = bh_format(" %s ", name + (*name == '!'));

		if ((strstr(held, word) != NULL) == (*name == '!'))
			fail_msg("expected %s in:%s", name, held);
	}
}

static void a_plain_repository_needs_only_the_defaults(void **unused)
{
	in_workspace("git init -q; file src/a; commit");
	assert_string_equal(begin_run(), "");
}

static void hooks_path_is_held_in_each_work_tree(void **unused)
{
	in_workspace(
		"git init -q; commit; git worktree add -q other; git config core.hooksPath a/h");
	assert_holds("a/h other/a/h .git/a/h other/.git");
}

static void includes_are_followed_whatever_their_condition(void **unused)
{
	in_workspace(
		"git init -q; mkdir etc; git config includeIf.onbranch:x.path ../etc/one\n"
		"printf '\\357\\273\\277[include]\\r\\npath = two \\r\\npath = one\\r\\n' >etc/one\n"
		"printf '[core]\\nhooksPath = h\\n[include]\\npath = missing' >etc/two");
	assert_holds("etc/one etc/two etc/missing h");
}

static void scripts_that_settings_and_hooks_run_are_held(void **unused)
{
	in_workspace(
		"git init -q; program bin/merge lint check; file clean.py README\n"
		"git config merge.m.driver 'bin/merge %A README'; git config alias.a '!./later'\n"
		"git config filter.f.clean 'python3 clean.py'; ln -s ../../check .git/hooks/pre-push\n"
		"printf '#!/bin/sh\\n# ./unused\\n./lint && node_modules/.bin/x' >.git/hooks/pre-commit");
	assert_holds("bin/merge clean.py later lint check !README !unused !node_modules/.bin/x");
}

static void git_folders_are_found_by_what_they_have(void **unused)
{
	in_workspace(
		"git init -q --bare remote; git init -q --separate-git-dir store tree\n"
		"git -C remote config core.hooksPath own; git -C tree config core.hooksPath h\n"
		"file docs/HEAD");
	assert_holds(
		"remote/config remote/hooks remote/own store/config store/hooks tree/.git tree/h "
		"!docs/config");
}

static void configuration_outside_the_workspace_counts(void **unused)
{
	shell("git init -q .; git config core.hooksPath w/outer; git config --global core.hooksPath any\n"
	      "git config --global include.path '~/w/mine'");
	assert_holds("outer any mine");
}

static void targets_of_start_up_symlinks_are_held(void **unused)
{
	shell("file w/real w/aliases.sh w/nvim/init.lua w/ssh w/other; mkdir -p .config .ssh w/cache\n"
	      "echo 'source ~/w/aliases.sh' >w/real; ln -s real w/bashrc; ln -s w/bashrc .bashrc\n"
	      "ln -s ../w/nvim .config/nvim; ln -s ../w/ssh .ssh/config; ln -s w/none .zshrc\n"
	      "ln -s w/cache .cache; ln -s w/other shortcut");
	assert_string_equal(begin_run(), "aliases.sh bashrc none nvim real ssh");
}

static void targets_of_protected_symlinks_are_held(void **unused)
{
	in_workspace(
		"file docs/rules; ln -s docs/rules CLAUDE.md; ln -s shared .github; ln -s a b\n"
		"ln -s loop loop; ln -s loop .envrc");
	assert_holds("docs/rules shared/workflows loop !shared !a");
}

static void a_name_that_is_not_utf8_is_held_with_its_folder(void **unused)
{
	in_workspace("git init -q; git config core.hooksPath 'a/caf\xe9/h'");
	assert_string_equal(begin_run(), ".git/a a");
}

static void a_pipe_in_the_place_of_a_file_blocks_nothing(void **unused)
{
	in_workspace("git init -q; git config include.path ../pipe; mkdir a; mkfifo pipe a/.git");
	assert_holds("pipe");
}

static void what_an_envrc_loads_is_held(void **unused)
{
	in_workspace(
		"file env.sh app/local notes; printf 'source ./env.sh\\nuse flake\\ncat notes' >.envrc\n"
		"printf 'dotenv_if_exists\\r\\nsource_env local' >app/.envrc");
	assert_string_equal(begin_run(), "app/.env app/local env.sh flake.lock flake.nix");
}

static bool open_a_file(const struct bh_buf *input, const struct bh_buf *argument,
			struct bh_buf *out)
{
	close(open("/dev/null", O_RDONLY | O_CLOEXEC));
	return true;
}

/* The failure lasts, so this test is the last. */
static void a_parser_can_open_no_file_and_no_run_begins_without_it(void **unused)
{
	bh_auto(review_closep) struct review *review = open_review();
	bh_auto(review_paths_free) struct review_paths hold = { 0 };
	bh_auto(bh_buf_free) struct bh_buf out = { 0 };
	struct bh_err err;

	assert_false(git_jailed_run(open_a_file, (struct bh_reader){ 0 }, (struct bh_reader){ 0 },
				    &out));
	assert_int_equal(review_begin_run(review, &hold, &err), -EIO);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_plain_repository_needs_only_the_defaults),
		TEST(hooks_path_is_held_in_each_work_tree),
		TEST(includes_are_followed_whatever_their_condition),
		TEST(scripts_that_settings_and_hooks_run_are_held),
		TEST(git_folders_are_found_by_what_they_have),
		TEST(configuration_outside_the_workspace_counts),
		TEST(targets_of_start_up_symlinks_are_held),
		TEST(targets_of_protected_symlinks_are_held),
		TEST(a_name_that_is_not_utf8_is_held_with_its_folder),
		TEST(a_pipe_in_the_place_of_a_file_blocks_nothing),
		TEST(what_an_envrc_loads_is_held),
		TEST(a_parser_can_open_no_file_and_no_run_begins_without_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
