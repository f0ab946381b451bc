#include "scratch.h"
#include "view/outside.h"

static struct view view;
static struct repository found;
static char *writable[2];

/* ~/repo has the tracked files top and sub/file, and the linked worktree ~/tree. */
static int set_up(void **unused)
{
	if (make_scratch(unused) < 0)
		return -1;
	view = (struct view){ home, writable, .uid = geteuid(), .gid = getegid() };
	shell("printf '[user]\\nname=A\\nemail=a@example.test\\n' >.gitconfig; git init -q repo; cd repo\n"
	      "file top sub/file; git add .; git commit -qm first; git worktree add -q ../tree");
	return 0;
}

static int tear_down(void **unused)
{
	repository_free(&found);
	view_free(&view);
	free(bh_take(&writable[0]));
	return remove_scratch(unused);
}

static void expect(const char *workspace, const char *work_tree, const char *git_dir)
{
	struct bh_err err;

	repository_free(&found);
	free(writable[0]);
	writable[0] = bh_strdup(expand(workspace));
	assert_works(repository_find(&view, writable[0], &found, &err));
	assert_string_equal(found.top ?: "", expand(work_tree));
	assert_string_equal(found.git_dir ?: "", expand(git_dir));
}

static void worktrees_subfolders_and_submodules_find_their_repository(void **unused)
{
	shell("git clone -q --bare repo bare.git; git -C bare.git worktree add -q ../of-bare; git init -q super\n"
	      "git -C super -c protocol.file.allow=always submodule -q add ../repo module\n"
	      "git -C repo worktree add -q ../relative; echo 'gitdir: ../repo/.git/worktrees/relative' >relative/.git\n"
	      "echo ../../../../relative/.git >repo/.git/worktrees/relative/gitdir");
	expect("~/repo", "~/repo", "");
	expect("~/repo/sub", "~/repo", "");
	expect("~/tree", "~/tree", "~/repo/.git");
	expect("~/tree/sub", "~/tree", "~/repo/.git");
	expect("~/relative", "~/relative", "~/repo/.git");
	expect("~/of-bare", "~/of-bare", "~/bare.git");
	expect("~/super/module", "~/super/module", "~/super/.git/modules/module");
}

static void a_folder_that_is_ignored_or_in_a_tracked_home_stands_alone(void **unused)
{
	shell("git init -q .; mkdir plain repo/scratch; echo scratch >repo/.gitignore");
	expect("~/plain", "", "");
	expect("~/repo/scratch", "", "");
}

static void a_git_file_cannot_claim_another_repository(void **unused)
{
	shell("mkdir a b c d e f; echo \"gitdir: $HOME/repo/.git\" >a/.git\n"
	      "cp tree/.git b; ln -s ~/repo/.git c/.git; mkfifo d/.git\n"
	      "mkdir -p e/own/worktrees/x; echo 'gitdir: own/worktrees/x' >e/.git\n"
	      "echo ~/e/.git >e/own/worktrees/x/gitdir; echo ~/repo/.git >e/own/worktrees/x/commondir\n"
	      "git -C repo worktree add -q ../f/inner; mv f/inner/.git f; rm -r f/inner; ln -s . f/inner");
	expect("~/a", "~/a", "");
	assert_string_equal(found.disowned, expand("~/repo/.git"));
	expect("~/b", "~/b", "");
	expect("~/c", "~/c", "");
	expect("~/d", "~/d", "");
	expect("~/e", "~/e", "");
	expect("~/f", "~/f", "");
}

static void a_worktree_cannot_be_led_to_another_repository_from_its_own(void **unused)
{
	shell("git init -q other; echo ~/other/.git >repo/.git/worktrees/tree/commondir");
	expect("~/tree", "~/tree", "~/repo/.git");
}

/* Stands for a run in the folder that expect was last given. */
static void expect_hidden(const char *paths)
{
	bh_auto(outside_free) struct outside outside = { 0 };
	bh_auto(bh_buf_free) struct bh_buf all = { 0 };
	struct bh_err err;

	assert_works(outside_survey(&found, writable[0], expand("~/records"), &outside, &err));
	for (size_t i = 0; i < outside.hidden_count; i++)
		bh_buf_printf(&all, "%s ", outside.hidden[i] + strlen(found.top));
	assert_string_equal(bh_buf_text(&all), paths);
}

static void untracked_files_outside_a_subfolder_are_listed(void **unused)
{
	shell("cd repo; file notes out/a new/here/file new/beside node_modules/a sub/node_modules/b\n"
	      "git init -q module; file module/kept module/private; git -C module add kept\n"
	      "git -C module commit -qm first; git add module 2>/dev/null; file claimed/file\n"
	      "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),claimed\n"
	      "echo out >>.git/info/exclude; git config core.fsmonitor 'touch ~/ran; false'");
	expect("~/repo/new/here", "~/repo", "");
	expect_hidden("/new/beside /notes /out /sub/node_modules /claimed/file /module/private ");
	shell("test ! -e ran");
}

static void a_name_that_a_sandbox_gives_to_git_stays_hidden(void **unused)
{
	shell("cd repo; file keys/a; echo secret | tee notes committed Upper >/dev/null; ln -s secret link\n"
	      "for r in clone nested; do git clone -q . $r; done");
	expect("~/repo/sub", "~/repo", "");
	expect_hidden("/Upper /clone /committed /keys /link /nested /notes ");
	shell("cd repo; add() { git update-index --add --cacheinfo $1,$(git rev-parse $2),$3; }\n"
	      "add 100644 :top committed; git commit -qm second; git config core.ignoreCase true\n"
	      "for name in notes keys link later upper nested/none; do add 100644 :top $name; done\n"
	      "add 160000 HEAD clone; git update-index --assume-unchanged notes\n"
	      "echo secret >later; rm -r clone/* nested/*; cd ..; mv repo moved");
	expect("~/moved/sub", "~/moved", "");
	for (int run = 0; run < 2; run++)
		expect_hidden(
			"/Upper /clone/.git /keys /link /nested/.git /committed /later /notes ");
}

static void what_the_user_tracks_is_shown_with_its_edits(void **unused)
{
	shell("cd repo; echo edit >top; git clone -q . ../other");
	expect("~/repo/sub", "~/repo", "");
	expect_hidden("");
	shell("cd repo; for i in $(seq 150); do echo $i >new$i; done; ln -s top link; git add new* link\n"
	      "git -c protocol.file.allow=always submodule -q add ../other module; echo edit >new77");
	expect_hidden("/new77 ");
	shell("cd repo; git add new77; echo again | tee top new1 module/top >/dev/null");
	expect_hidden("");
	shell("cd repo; git rm -qf --cached top");
	expect_hidden("/top ");
	shell("cd repo; git reset -q top");
	expect_hidden("/top ");
}

static void other_worktrees_do_not_look_deleted(void **unused)
{
	shell("cd repo; git worktree add -q inner; git worktree add -q ../gone; rm -r ../gone");
	expect("~/repo", "~/repo", "");
	repository_keep_worktrees(&view, &found);
	assert_int_equal(view.entry_count, 1);
	assert_string_equal(view.entries[0].path, expand("~/tree/.git"));
}

static void worktrees_inside_a_bare_repository_are_listed(void **unused)
{
	bh_auto(bh_freep) char **paths = NULL;
	size_t count = 0;

	shell("git clone -q --bare repo bare.git; cd bare.git\n"
	      "for tree in mine other ../outside; do git worktree add -q $tree; done");
	expect("~/bare.git/mine", "~/bare.git/mine", "~/bare.git");
	repository_list_inner_worktrees(&found, &paths, &count);
	assert_int_equal(count, 1);
	assert_string_equal(paths[0], expand("~/bare.git/other"));
	free(paths[0]);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(worktrees_subfolders_and_submodules_find_their_repository),
		TEST(a_folder_that_is_ignored_or_in_a_tracked_home_stands_alone),
		TEST(a_git_file_cannot_claim_another_repository),
		TEST(a_worktree_cannot_be_led_to_another_repository_from_its_own),
		TEST(untracked_files_outside_a_subfolder_are_listed),
		TEST(a_name_that_a_sandbox_gives_to_git_stays_hidden),
		TEST(what_the_user_tracks_is_shown_with_its_edits),
		TEST(other_worktrees_do_not_look_deleted),
		TEST(worktrees_inside_a_bare_repository_are_listed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
