#include <fcntl.h>
#include <stdio.h>

#include "base/alloc.h"
#include "undo/amend.h"
#include "unit.h"
#include "workspace.h"

/* Returns the numbers of the runs for a path, such as "3 1". */
static const char *numbers_for(const char *path)
{
	static char text[128];
	bh_auto(undo_runs_free) struct undo_runs runs = { 0 };
	bh_auto(bh_buf_free) struct bh_buf numbers = { 0 };
	struct bh_err err;

	assert_works(undo_runs_find(data_dir, path, &runs, &err));
	for (size_t i = 0; i < runs.count; i++)
		bh_buf_printf(&numbers, i ? " %u" : "%u", runs.items[i].record->number);
	snprintf(text, sizeof(text), "%s", bh_buf_text(&numbers));
	return text;
}

static void a_folder_has_the_runs_of_its_innermost_workspace(void **unused)
{
	bh_auto(bh_freep) char *inner = bh_format("%s/in", workspace);
	bh_auto(bh_freep) char *beside = bh_format("%s/inside", workspace);
	char *outer = workspace;

	begin_run(BH_MIB);
	begin_run(BH_MIB);
	workspace = inner;
	begin_run(BH_MIB);
	workspace = outer;
	assert_string_equal(numbers_for(inner), "1");
	assert_string_equal(numbers_for(beside), "2 1");
	assert_string_equal(numbers_for(data_dir), "");
}

static void runs_in_nested_workspaces_know_of_each_other(void **unused)
{
	bh_auto(bh_freep) char *inner = bh_format("%s/in", workspace);
	bh_auto(bh_freep) char *beside = bh_format("%s/inside", workspace);
	bh_auto(undo_runs_free) struct undo_runs all = { 0 };
	char *outer = workspace;
	struct bh_err err;

	workspace = inner;
	begin_run(BH_MIB);
	workspace = outer;
	begin_run(BH_MIB);
	workspace = beside;
	begin_run(BH_MIB); /* which goes on */
	workspace = outer;
	assert_works(undo_runs_list(data_dir, &all, &err));
	assert_ptr_equal(undo_runs_find_live(&all, &all.items[1]), &all.items[0]);
	assert_null(undo_runs_find_live(&all, &all.items[2]));
	assert_ptr_equal(undo_runs_find_outer(&all, &all.items[2]), &all.items[1]);
	assert_null(undo_runs_find_outer(&all, &all.items[1]));
	assert_null(undo_runs_find_outer(&all, &all.items[0]));
}

static void only_the_last_runs_with_changes_are_kept(void **unused)
{
	for (int i = 1; i <= 14; i++) {
		begin_run(BH_MIB);
		assert_true(i == 12 || guest_write("a", "run"));
	}
	undo_runs_prune(data_dir, UNDO_KEPT_BYTES);
	assert_string_equal(numbers_for(workspace), "14 13 11 10 9 8 7 6 5 4");
}

static void old_runs_make_room_and_one_in_use_stays(void **unused)
{
	for (int i = 0; i < 4; i++) {
		assert_true(user("head -c 2M /dev/urandom >a"));
		begin_run(3 * BH_MIB);
		assert_true(guest_remove("a"));
	}
	undo_runs_prune(data_dir, 5 * BH_MIB);
	assert_string_equal(numbers_for(workspace), "4 3");
	undo_runs_prune(data_dir, 0);
	assert_string_equal(numbers_for(workspace), "4");
}

static void a_journal_has_one_writer(void **unused)
{
	bh_auto(undo_runs_free) struct undo_runs runs = { 0 };
	struct bh_err err;

	begin_run(BH_MIB);
	assert_works(undo_runs_list(data_dir, &runs, &err));
	assert_true(undo_run_is_live(runs.items));
	assert_int_equal(undo_run_open(runs.items, true, &err), -EBUSY);
	assert_works(undo_run_open(runs.items, false, &err));
	undo_run_close(&run);
	assert_false(undo_run_is_live(runs.items));
}

static void a_newer_or_damaged_journal_is_refused(void **unused)
{
	struct bh_err err;

	begin_run(BH_MIB);
	assert_true(guest_write("xx", "run"));
	assert_true(user("sed -i s,/w/xx,/w/.., ../data/runs/*/journal"));
	assert_int_equal(undo_run_open(&run, false, &err), -EBADMSG);
	assert_true(
		user("printf 'bhjournl\\2\\0\\0\\0\\0\\0\\0\\0' | tee ../data/runs/*/journal >x"));
	assert_int_equal(undo_run_open(&run, false, &err), -ENOTSUP);
	assert_contains(err.text, "has version 2, and this release reads version 1");
}

static void accept_held(void)
{
	bh_auto(undo_amends_freep) struct undo_amends *amends =
		undo_amends_new(data_dir, workspace);
	bh_auto(bh_closep) int fd = open(".", O_PATH | O_CLOEXEC);
	journal_scope(journal_move(undo_amends_journal(amends), fd, "held", fd, "settings", 0));

	assert_int_equal(rename("held", "settings"), 0);
}

static void an_accepted_change_is_undone_with_its_run(void **unused)
{
	bh_auto(undo_run_free) struct undo_run idle = { .fd = -1 };
	struct bh_err err;

	assert_true(user("echo old >settings"));
	begin_run(BH_MIB);
	assert_true(guest_write("held", "run"));
	undo_run_close(&run);
	assert_works(undo_run_begin(data_dir, run.record, &idle, &err));
	accept_held();
	assert_int_equal(undo(false), 0);
	assert_true(user("test \"$(echo * $(cat settings))\" = 'settings old'"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		workspace_test(a_folder_has_the_runs_of_its_innermost_workspace),
		workspace_test(runs_in_nested_workspaces_know_of_each_other),
		workspace_test(only_the_last_runs_with_changes_are_kept),
		workspace_test(old_runs_make_room_and_one_in_use_stays),
		workspace_test(a_journal_has_one_writer),
		workspace_test(a_newer_or_damaged_journal_is_refused),
		workspace_test(an_accepted_change_is_undone_with_its_run),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
