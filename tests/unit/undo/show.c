#include "undo/show.h"
#include "base/alloc.h"
#include "unit.h"
#include "workspace.h"

static void assert_shows(struct undo_view view, const char *expected)
{
	bh_auto(bh_freep) char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	struct bh_err err;

	survey(&run);
	assert_works(undo_show(&plan, &view, out, &err));
	fclose(out);
	assert_string_equal(text, expected);
}

static void each_change_is_a_diff(void **unused)
{
	assert_true(user("echo old | tee edited gone moved same mode >later"));
	begin_run(BH_MIB);
	assert_true(guest_write("edited", "new\n") && guest_remove("gone") &&
		    guest_move("moved", "there", 0) && guest_write("same", "old\n") &&
		    guest_chmod("mode", 0755) && guest_write("later", "") &&
		    guest_symlink("/etc/shadow", "link") && guest_write("x\033[2J", "\033]0;\n") &&
		    guest_write("brief", "x") && guest_remove("brief"));
	assert_true(user("echo mine >later"));
	assert_shows((struct undo_view){ 0 },
		     "changed edited\n@@ -1 +1 @@\n-old\n+new\n"
		     "removed gone (mode 644)\n-old\n"
		     "changed later\n@@ -1 +1 @@\n-old\n+mine\n(it was changed after the run)\n"
		     "added link (symlink)\n+/etc/shadow\n"
		     "changed mode (mode 644 -> mode 755)\n"
		     "removed moved (mode 644)\n(moved to there)\n"
		     "added there (mode 644)\n(moved from moved)\n"
		     "added x\\x1b[2J (mode 644)\n+\\x1b]0;\n");
}

static void a_file_that_went_with_its_folder_is_not_shown(void **unused)
{
	assert_true(user("mkdir a b && echo secret | tee a/.env >b/.env && echo old >c"));
	begin_run(BH_MIB);
	assert_true(guest_move("a", "x", 0) && guest_move("b", "y", 0) && guest_mkdir("b") &&
		    guest_write("b/.env", "own\n") && guest_move("c", "c~", 0) &&
		    guest_write("c", "new\n"));
	assert_true(user("sed -i s/secret/secret2/ x/.env"));
	assert_shows(
		(struct undo_view){ 0 },
		"removed a (folder, mode 755)\n"
		"removed a/.env (mode 644)\n(moved to x/.env)\n"
		"changed b/.env\n+own\n(moved to y/.env)\n"
		"changed c\n@@ -1 +1 @@\n-old\n+new\n"
		"added c~ (mode 644)\n(moved from c)\n"
		"added x (folder, mode 755)\n"
		"added x/.env (mode 644)\n(moved from a/.env)\n(it was changed after the run)\n"
		"added y (folder, mode 755)\n"
		"added y/.env (mode 644)\n(moved from b/.env)\n");
}

static void a_file_past_the_cap_is_named(void **unused)
{
	assert_true(user("head -c 2M /dev/urandom >big"));
	begin_run(BH_MIB);
	assert_true(guest_write("big", "run"));
	assert_shows((struct undo_view){ 0 },
		     "changed big\n(it was not saved, because the run passed its --undo-limit)\n");
}

static void git_is_summed_up_unless_asked_for(void **unused)
{
	bh_auto(bh_freep) char *git = bh_format("%s/.git", workspace);

	assert_true(user("mkdir .git && touch .git/HEAD .git/index"));
	begin_run(BH_MIB);
	assert_true(guest_remove(".git") && guest_write("z", "") &&
		    guest_mkdir(".bulkhead-held-1"));
	assert_shows((struct undo_view){ .names = true },
		     "removed .git/\n"
		     "in .git/: 0 added, 0 changed, 2 removed (--all shows them)\n"
		     "added z\n");
	assert_shows((struct undo_view){ .names = true, .all = true },
		     "removed .git/\nremoved .git/HEAD\nremoved .git/index\nadded z\n");
	assert_shows((struct undo_view){ .names = true, .paths = &git, .path_count = 1 },
		     "removed .git/\nremoved .git/HEAD\nremoved .git/index\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		workspace_test(each_change_is_a_diff),
		workspace_test(a_file_that_went_with_its_folder_is_not_shown),
		workspace_test(a_file_past_the_cap_is_named),
		workspace_test(git_is_summed_up_unless_asked_for),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
