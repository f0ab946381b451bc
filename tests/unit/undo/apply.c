/* The journal's writer and undo together: what is recorded must go back, and nothing else. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "journal/record.h"
#include "unit.h"
#include "workspace.h"

#define ROOMY BH_GIB
#define REPOSITORY                                                                         \
	"mkdir -p .git/objects/aa .git/refs && echo main >.git/HEAD && echo 1 >.git/index" \
	" && echo old >.git/objects/aa/old && echo old >.git/refs/main"

#define TREE(name) bh_auto(bh_freep) char *name = describe_tree(".")
#define assert_tree_is(expected)                       \
	do {                                           \
		TREE(actual);                          \
		assert_string_equal(actual, expected); \
	} while (0)

static void every_kind_of_change_goes_back(void **unused)
{
	assert_true(
		user(REPOSITORY
		     " && mkdir -p src/deep empty && echo a >src/deep/a && echo b >b && echo c >c"
		     " && ln -s b link && mkfifo pipe && ln c c2 && chmod 4755 b && chmod 555 empty"
		     " && truncate -s 3M holes && echo end >>holes && : >nothing"));
	TREE(before);

	begin_run(ROOMY);
	assert_true(guest_remove(".git") && guest_remove("pipe") && guest_remove("holes") &&
		    guest_remove("nothing") && guest_move("src", "lib", 0) &&
		    guest_write("lib/deep/a", "changed") && guest_write("src", "now a file") &&
		    guest_remove("link") && guest_mkdir("link") && guest_write("link/new", "x") &&
		    guest_write("c", "through one name") && guest_chmod("b", 0600) &&
		    guest_move("b", "empty", RENAME_EXCHANGE) && guest_chmod(".", 0700));
	assert_int_equal(undo(false), 0);
	assert_tree_is(before);
	assert_true(user("test $(stat -c %b holes) -lt 100"));

	survey(&run);
	undo_each_step(step, &plan)
		assert_false(step->changed);
}

static void owners_and_xattrs_go_back(void **unused)
{
	/* It is the default ACL user::rwx,group::r-x,other::---, which even tmpfs can hold. */
	assert_true(user(
		"mkdir d && echo a >d/a && ln -s a d/l && chown -hR 1234:5678 d"
		" && python3 -c 'import os; os.setxattr(\"d\", \"system.posix_acl_default\","
		" bytes.fromhex(\"0200000001000700ffffffff04000500ffffffff20000000ffffffff\"))'"));
	TREE(before);

	begin_run(ROOMY);
	assert_true(guest_remove("d"));
	assert_int_equal(undo(false), 0);
	assert_tree_is(before);
}

static const char *random_path(char out[static 8])
{
	size_t depth = 1 + (size_t)(random() % 5) / 2;

	for (size_t i = 0; i < depth; i++) {
		out[2 * i] = (char)('a' + random() % 3);
		out[2 * i + 1] = i + 1 < depth ? '/' : '\0';
	}
	return out;
}

static void change_at_random(void)
{
	char one[8], other[8], text[32];

	random_path(one);
	random_path(other);
	snprintf(text, sizeof(text), "%ld", random() >> random() % 30);
	switch (random() % 12) {
	case 0 ... 2:
		guest_write(one, text);
		break;
	case 3 ... 5:
		guest_mkdir(one);
		break;
	case 6:
		guest_remove(one);
		break;
	case 7:
		random() % 2 ? guest_symlink(other, one) : guest_chmod(one, 0700 | random() % 0100);
		break;
	case 8:
		guest_link(one, other);
		break;
	default:
		guest_move(one, other, random() % 3 ? 0 : RENAME_EXCHANGE);
	}
}

static void run_at_random(uint64_t limit_bytes)
{
	begin_run(limit_bytes);
	for (long i = random() % 60; i > 0; i--)
		change_at_random();
}

static void assert_undoes_cleanly(struct undo_run *which, const char *expected)
{
	survey(which);
	undo_decide(&plan, false);
	undo_apply(&plan);
	undo_each_step(step, &plan)
		if (step->skipped)
			fail_msg("%s: conflict %d, obstacle %d, %s", step->path->text,
				 step->conflict, step->obstacle, step->failure ?: "no failure");
	assert_tree_is(expected);
}

/* A file that is made anew cannot share an inode with a name that the run never touched. */
static void touch_every_file(void)
{
	for (unsigned i = 0; i < 27; i++) {
		char path[] = { (char)('a' + i % 3), '/', (char)('a' + i / 3 % 3), '/',
				(char)('a' + i / 9), 0 };

		for (int end = 5; end > 0; end -= 2) {
			path[end] = '\0';
			guest_move(path, path, 0);
		}
	}
}

static void random_runs_go_back_one_after_the_other(void **unused)
{
	struct bh_err err;

	for (unsigned seed = 0; seed < 150; seed++) {
		bh_auto(undo_run_free) struct undo_run first = { .fd = -1 };

		srandom(seed);
		run_at_random(ROOMY);
		TREE(start);
		run_at_random(ROOMY);
		touch_every_file();
		TREE(middle);
		first = run;
		run = (struct undo_run){ .fd = -1 };
		run_at_random(ROOMY);
		touch_every_file();
		assert_undoes_cleanly(&run, middle);
		assert_works(undo_run_open(&first, true, &err));
		undo_carry_over(&plan, first.journal);
		assert_undoes_cleanly(&first, start);
		undo_plan_free(&plan);
		undo_runs_prune(data_dir, 0);
	}
}

static void later_changes_are_kept_unless_forced(void **unused)
{
	assert_true(user("for f in edited removed remade sly other; do echo old >$f; done"));
	begin_run(ROOMY);
	assert_true(guest_write("edited", "run") && guest_write("removed", "run") &&
		    guest_remove("remade") && guest_write("sly", "run") &&
		    guest_write("new", "run") && guest_write("other", "run") && guest_mkdir("d") &&
		    guest_write("d/run", "run"));
	assert_true(user("echo mine | tee edited remade new d/mine >untouched && rm removed"
			 " && cp -p sly ../time && printf own >sly && touch -r ../time sly"));

	assert_int_equal(undo(false), 6);
	assert_int_equal(step_at("sly")->conflict, UNDO_CHANGED_SINCE);
	assert_int_equal(step_at("d")->conflict, UNDO_ADDED_TO);
	assert_true(user("test \"$(echo $(cat edited remade new d/* other sly))\" ="
			 " 'mine mine mine mine old own' -a ! -e removed"));

	assert_int_equal(undo(true), 1);
	assert_true(user("test \"$(echo $(cat edited removed remade sly d/* untouched))\" ="
			 " 'old old old old mine mine' -a ! -e new"));
}

static void a_change_during_the_run_is_a_conflict(void **unused)
{
	assert_true(user("echo old | tee in-place >replaced"));
	begin_run(ROOMY);
	assert_true(guest_write("in-place", "1") && guest_write("replaced", "1"));
	assert_true(user("echo mine >>in-place && echo mine >x && mv x replaced"));
	assert_true(guest_write("in-place", "2") && guest_write("replaced", "2"));
	assert_int_equal(undo(false), 2);
	assert_int_equal(step_at("in-place")->conflict, UNDO_CHANGED_DURING);
	assert_int_equal(step_at("replaced")->conflict, UNDO_CHANGED_DURING);
}

static void what_the_user_has_put_back_is_no_conflict(void **unused)
{
	assert_true(user("echo old | tee a >b"));
	begin_run(ROOMY);
	assert_true(guest_write("a", "run") && guest_move("b", "c", 0) &&
		    guest_write("new", "run"));
	assert_true(user("rm a new && echo old >a && mv c b"));
	assert_int_equal(undo(false), 0);
	assert_true(user("test \"$(echo * $(cat a b))\" = 'a b old old'"));
}

static void a_moved_file_is_never_lost(void **unused)
{
	assert_true(user("echo one >a && echo two >b"));
	begin_run(ROOMY);
	assert_true(guest_move("a", "a2", 0) && guest_move("b", "b2", 0));
	assert_true(user("echo mine >a && echo two, edited >x && mv x b2"));
	assert_int_equal(undo(false), 4);
	assert_int_equal(step_at("a2")->obstacle, UNDO_ONLY_COPY);
	assert_int_equal(undo(true), 2);
	assert_true(user("test \"$(echo * $(cat a b2))\" = 'a b2 one two, edited'"));
}

static void a_file_past_the_cap_stays_and_the_rest_goes_back(void **unused)
{
	struct stat contents;

	assert_true(user("head -c 2M /dev/urandom | tee big moved >written && echo old >small"));
	begin_run(BH_MIB);
	assert_true(guest_remove("big") && guest_write("written", "run") &&
		    guest_move("moved", "away", 0) && guest_write("small", "run"));
	assert_int_equal(undo(true), 2);
	assert_int_equal(step_at("big")->obstacle, UNDO_OVER_CAP);
	assert_int_equal(step_at("written")->obstacle, UNDO_OVER_CAP);
	assert_true(
		user("test \"$(echo * $(cat small written))\" = 'moved small written old run'"));
	assert_int_equal(fstat(run.journal->contents_fd, &contents), 0);
	assert_in_range(contents.st_size, 1, BH_KIB);
}

static void small_files_stop_at_the_cap_too(void **unused)
{
	struct stat contents;

	assert_true(user("mkdir d && for i in 1 2 3 4 5; do head -c 30k /dev/urandom >d/$i; done"));
	begin_run(100 * BH_KIB);
	assert_true(guest_remove("d"));
	assert_int_equal(fstat(run.journal->contents_fd, &contents), 0);
	assert_in_range(contents.st_size, 90 * BH_KIB, 100 * BH_KIB);
	assert_int_equal(undo(true), 2);
}

static void installed_files_leave_room_for_sources(void **unused)
{
	assert_true(user("mkdir node_modules && head -c 10k /dev/urandom >source"
			 " && head -c 120k /dev/urandom | split -b 4k - node_modules/"));
	begin_run(100 * BH_KIB);
	assert_true(guest_remove("node_modules") && guest_write("source", "run"));
	assert_true(undo(true) > 0);
	assert_false(step_at("source")->skipped);
}

static void a_large_file_is_not_copied_for_an_append(void **unused)
{
	assert_true(user("head -c 9M /dev/urandom >log && truncate -s 9M removed rewritten"));
	TREE(before);

	begin_run(BH_MIB);
	assert_true(guest_append("log", "run") && guest_move("log", "log.1", 0) &&
		    guest_append("log.1", "run") && guest_append("removed", "run") &&
		    guest_append("rewritten", "run"));
	assert_int_equal(run.journal->contents_size, 0);
	assert_true(guest_remove("removed") && guest_write("rewritten", "run"));
	assert_int_equal(undo(false), 0);
	assert_tree_is(before);

	begin_run(BH_MIB);
	assert_true(guest_append("log", "run") && user("echo mine >>log"));
	assert_int_equal(undo(true), 1);
	assert_int_equal(step_at("log")->obstacle, UNDO_APPENDED);
	assert_true(user("test $(tail -c 8 log) = runmine"));
}

static void a_rename_across_the_edge_of_the_record_loses_nothing_unsaid(void **unused)
{
	assert_true(user("mkdir unrecorded d && echo only | tee unrecorded/a >unrecorded/b"
			 " && echo old | tee b c >d/file"));
	begin_run(ROOMY);
	assert_true(guest_move("unrecorded/a", "a", 0) && guest_move("unrecorded/b", "b", 0) &&
		    guest_move("c", "unrecorded/c", 0));
	assert_false(run.journal->incomplete);
	assert_true(guest_move("d", "unrecorded/d", 0));
	assert_true(run.journal->incomplete);
	assert_int_equal(undo(false), 2);
	assert_true(user("test \"$(echo $(cat a b c))\" = 'only only old'"));
	assert_int_equal(undo(true), 0);
	assert_true(user("test ! -e a -a $(cat b) = old"));
}

static void damaged_contents_replace_nothing(void **unused)
{
	assert_true(user("echo old >a"));
	begin_run(ROOMY);
	assert_true(guest_write("a", "run"));
	assert_int_equal(pwrite(run.journal->contents_fd, "x", 1, sizeof(struct journal_chunk)), 1);
	assert_int_equal(undo(true), 1);
	assert_int_equal(step_at("a")->obstacle, UNDO_DAMAGED);
	assert_true(user("grep -q run a"));
}

static void nothing_outside_the_workspace_is_touched(void **unused)
{
	assert_true(user("mkdir d read-only && echo old >d/a && echo old >../outside/b"));
	begin_run(ROOMY);
	run.record->excluded = bh_alloc(1, sizeof(char *));
	run.record->excluded[run.record->n_excluded++] = bh_format("%s/read-only", workspace);
	assert_true(guest_remove("d/a") && guest_remove("../outside/b") &&
		    guest_write("../outside/c", "x") && guest_write("read-only/c", "x"));
	assert_true(user("rmdir d && ln -s ../outside d"));
	assert_int_equal(undo(true), 4);
	assert_int_equal(step_at("d/a")->obstacle, UNDO_NO_FOLDER);
	assert_true(user("test \"$(ls ../outside)\" = c -a -e read-only/c"));
}

static void a_run_that_was_killed_in_a_rename_loses_nothing(void **unused)
{
	bh_auto(bh_closep) int fd = open(".", O_PATH | O_CLOEXEC);
	struct journal_change *change;

	assert_true(user("echo old >a"));
	begin_run(ROOMY);
	change = journal_move(run.journal, fd, "a", fd, "b", 0);
	assert_int_equal(rename("a", "b"), 0);
	assert_true(user("cp ../data/runs/*/journal ../killed"));
	journal_end(change);
	assert_true(user("cp ../killed ../data/runs/*/journal"));

	assert_true(user("echo mine >>b"));
	assert_int_equal(undo(false), 2);
	assert_int_equal(step_at("b")->conflict, UNDO_CUT_OFF);
	assert_int_equal(undo(true), 0);
	assert_true(user("test \"$(echo * $(cat a))\" = 'a old mine'"));
}

static bool is_about_to_change_files(pid_t child)
{
	struct __ptrace_syscall_info call;

	assert_true(ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof(call), &call) > 0);
	return call.op == PTRACE_SYSCALL_INFO_ENTRY &&
	       (call.entry.nr == SYS_pwrite64 || call.entry.nr == SYS_ftruncate ||
		call.entry.nr == SYS_renameat || call.entry.nr == SYS_unlinkat ||
		call.entry.nr == SYS_utimensat || call.entry.nr == SYS_chmod);
}

/* Kills an undo after so many changes. Returns false if it has ended before. */
static bool kill_undo_after(unsigned changes)
{
	pid_t child;
	int status;

	undo_run_close(&run);
	child = fork();
	if (child == 0)
		_exit(ptrace(PTRACE_TRACEME, 0, 0, 0) || raise(SIGSTOP) || undo(false));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESYSGOOD), 0);
	while (WIFSTOPPED(status)) {
		if (is_about_to_change_files(child) && changes-- == 0)
			kill(child, SIGKILL);
		else
			ptrace(PTRACE_SYSCALL, child, 0, 0);
		assert_int_equal(waitpid(child, &status, 0), child);
	}
	return WIFSIGNALED(status);
}

static void an_undo_that_is_killed_at_any_point_can_be_repeated(void **unused)
{
	const struct timespec epoch[2] = { 0 };
	unsigned changes = 0;

	assert_true(user("mkdir d && for f in d/gone one two edited; do echo $f >$f; done"
			 " && truncate -s 9M log && touch -d @0 . d"));
	TREE(before);

	for (bool killed = true; killed; changes++) {
		begin_run(ROOMY);
		assert_true(guest_remove("d") && guest_write("d", "run") && guest_mkdir("new") &&
			    guest_move("one", "two", RENAME_EXCHANGE) &&
			    guest_append("log", "run") && guest_write("edited", "run") &&
			    guest_move("edited", "new/place", 0));
		killed = kill_undo_after(changes);
		assert_int_equal(undo(false), 0);
		/* A kill may leave a folder with a later time. */
		assert_int_equal(utimensat(AT_FDCWD, ".", epoch, 0), 0);
		assert_int_equal(utimensat(AT_FDCWD, "d", epoch, 0), 0);
		assert_tree_is(before);
		undo_plan_free(&plan);
		undo_runs_prune(data_dir, 0);
	}
	assert_true(changes > 20);
}

static void commit_in_the_sandbox(void)
{
	assert_true(user(REPOSITORY));
	begin_run(BH_MIB);
	assert_true(guest_mkdir(".git/objects/bb") && guest_write(".git/objects/bb/new", "new") &&
		    guest_write(".git/index", "2") && guest_write(".git/refs/main", "new"));
}

static void an_index_that_git_has_refreshed_is_no_conflict(void **unused)
{
	commit_in_the_sandbox();
	assert_true(user("echo 3 >x && mv x .git/index"));
	assert_int_equal(undo(false), 0);
	assert_true(plan.resets_index);
	assert_true(user("grep -q 1 .git/index && test ! -e .git/objects/bb"));
}

static void an_index_with_staged_work_is_a_conflict(void **unused)
{
	commit_in_the_sandbox();
	assert_true(user("echo 3 >.git/index && echo mine >.git/objects/aa/mine"));
	assert_int_equal(undo(false), 1);
	assert_int_equal(step_at(".git/index")->conflict, UNDO_CHANGED_SINCE);
}

static void objects_stay_for_a_later_branch(void **unused)
{
	commit_in_the_sandbox();
	assert_true(user("cp .git/refs/main .git/refs/mine"));
	assert_int_equal(undo(true), 0);
	assert_true(plan.keeps_objects);
	assert_true(user("grep -q old .git/refs/main && test -e .git/objects/bb/new"));
}

static void objects_stay_if_a_pack_is_lost(void **unused)
{
	assert_true(user("mkdir -p .git/objects && head -c 2M /dev/urandom >.git/objects/pack"));
	commit_in_the_sandbox();
	assert_true(guest_remove(".git/objects/pack"));
	assert_int_equal(undo(true), 1);
	assert_true(user("test -e .git/objects/bb/new"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		workspace_test(every_kind_of_change_goes_back),
		workspace_test(owners_and_xattrs_go_back),
		workspace_test(random_runs_go_back_one_after_the_other),
		workspace_test(later_changes_are_kept_unless_forced),
		workspace_test(a_change_during_the_run_is_a_conflict),
		workspace_test(what_the_user_has_put_back_is_no_conflict),
		workspace_test(a_moved_file_is_never_lost),
		workspace_test(a_file_past_the_cap_stays_and_the_rest_goes_back),
		workspace_test(small_files_stop_at_the_cap_too),
		workspace_test(installed_files_leave_room_for_sources),
		workspace_test(a_large_file_is_not_copied_for_an_append),
		workspace_test(a_rename_across_the_edge_of_the_record_loses_nothing_unsaid),
		workspace_test(damaged_contents_replace_nothing),
		workspace_test(nothing_outside_the_workspace_is_touched),
		workspace_test(a_run_that_was_killed_in_a_rename_loses_nothing),
		workspace_test(an_undo_that_is_killed_at_any_point_can_be_repeated),
		workspace_test(an_index_that_git_has_refreshed_is_no_conflict),
		workspace_test(an_index_with_staged_work_is_a_conflict),
		workspace_test(objects_stay_for_a_later_branch),
		workspace_test(objects_stay_if_a_pack_is_lost),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
