#include "workspace.h"

static void files_of_a_new_folder_are_decided_one_by_one(void **unused)
{
	in_workspace(
		"file .claude/a .claude/deep/b .claude/other/c; chmod 700 .claude; withhold .claude");
	assert_string_equal(decide(REVIEW_ACCEPT, "/b"), ".claude/a .claude/other/c");
	assert_string_equal(decide(REVIEW_DROP, "/c"), ".claude/a");
	assert_string_equal(decide(REVIEW_DROP, "/a"), "");
	in_workspace(
		"test \"$(echo $(find . | sort))\" = '. ./.claude ./.claude/deep ./.claude/deep/b'\n"
		"test $(stat -c %a .claude) = 700");
}

static void a_file_and_a_folder_can_take_each_others_place(void **unused)
{
	in_workspace("file .idea/x .run; gone .idea; mkdir $S/.idea.dir; : >$S/.idea.dir/x.gone\n"
		     "echo now | put .idea; file $S/.run.new/y");
	assert_string_equal(decide(REVIEW_LATER, ""), ".idea .idea/x .run .run/y");
	assert_string_equal(decide(REVIEW_ACCEPT, ""), "");
	in_workspace("test -f .idea; test -f .run/y; no_stores");
}

static void a_new_folder_outranks_the_removals_in_the_old_one(void **unused)
{
	in_workspace("file .idea/kept .idea/old .idea/users; gone .idea; file $S/.idea.new/kept\n"
		     "file $S/.idea.dir/kept.gone $S/.idea.dir/old.gone");
	assert_string_equal(decide(REVIEW_ACCEPT, ""), "");
	in_workspace("test \"$(echo $(ls .idea))\" = 'kept users'; no_stores");
}

static void an_accepted_file_has_no_other_name_and_no_set_id_bit(void **unused)
{
	in_workspace("program plain; chmod 4755 plain; ln plain $(entry .envrc).new");
	assert_string_equal(decide(REVIEW_ACCEPT, ""), "");
	in_workspace("test $(stat -c %h:%a .envrc) = 1:755");
}

static void only_what_was_shown_is_accepted(void **unused)
{
	bh_auto(review_closep) struct review *review = NULL;

	in_workspace("echo shown | put .envrc");
	review = open_review();
	in_workspace("echo swapped | put .envrc");
	assert_contains(decide_in(review, REVIEW_ACCEPT, ""), "changed meanwhile");
	in_workspace("test ! -e .envrc");
}

static void no_entry_leads_out_of_its_folder(void **unused)
{
	bh_auto(review_closep) struct review *review = NULL;

	in_workspace(
		"mkdir ~/out; ln -s ~/out link; file $S/...dir/up.new $S/.new $S/link.dir/x.new\n"
		"ln -s ~/out $S/other.dir; file ~/out/y.new; mkfifo $S/pipe.new");
	review = open_review();
	assert_string_equal(names_of(review), "link/x pipe");
	assert_contains(decide_in(review, REVIEW_ACCEPT, ""), "special file");
	assert_string_equal(names_of(review), "link/x pipe");
	shell("test $(ls out) = y.new; test ! -e up");
}

static void a_diff_shows_every_byte_but_no_hidden_file(void **unused)
{
	bh_auto(review_closep) struct review *review = NULL;
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err err;

	in_workspace(
		"echo secret >.env; file .envrc $(entry .env).own; printf 'a\\0\\033[2K\\n' | put .envrc");
	review = open_review();
	for (size_t i = 0; i < review->changes.count; i++)
		assert_works(review_format_change(&review->changes.items[i], "f", 0, &text, &err));
	assert_contains(bh_buf_text(&text), "-text\n+a\\x00\\x1b[2K\n");
	assert_null(strstr(bh_buf_text(&text), "secret"));
}

static void a_store_of_another_version_is_refused(void **unused)
{
	struct review *review = NULL;
	struct bh_err err;

	in_workspace("file .bulkhead-held-2/x");
	assert_int_equal(review_open(expand("~/data"), expand("~/w"), &(struct review_paths){ 0 },
				     &review, &err),
			 -EPROTONOSUPPORT);
	assert_contains(err.text, "another release");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(files_of_a_new_folder_are_decided_one_by_one),
		TEST(a_file_and_a_folder_can_take_each_others_place),
		TEST(a_new_folder_outranks_the_removals_in_the_old_one),
		TEST(an_accepted_file_has_no_other_name_and_no_set_id_bit),
		TEST(only_what_was_shown_is_accepted),
		TEST(no_entry_leads_out_of_its_folder),
		TEST(a_diff_shows_every_byte_but_no_hidden_file),
		TEST(a_store_of_another_version_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
