/* Each request that changes a file must leave a record, from which undo can put that back. */
#include <fcntl.h>
#include <linux/falloc.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "journal/journal.h"
#include "kernel.h"
#include "unit.h"

#define WORK "1/root/w"

static struct journal *journal;
static uint64_t work;

static void prepare(const char *script)
{
	bh_auto(bh_freep) char *whole = bh_format(
		"mkdir -p " WORK "/other; cd " WORK "; mount -t tmpfs none other; %s", script);
	const char *const paths[] = { "/" WORK, "/host", "/" WORK "/other", "", NULL };
	int fd = memfd_create("journal", MFD_CLOEXEC), contents_fd = memfd_create("", MFD_CLOEXEC);
	struct bh_err err;

	assert_true(host(whole));
	assert_works(journal_format(fd, &err));
	fs_server_keep_journal(
		server, &(struct fs_journal_config){ dup(fd), dup(contents_fd), BH_MIB, paths });
	journal = journal_new(fd, contents_fd, &(struct journal_host){ 0 });
	work = walk(WORK);
}

/* Describes the paths, each with a letter for: there Before, there After, Saved, Written, alTered.
 */
static void assert_recorded(const char *expected)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err err;

	assert_works(journal_load(journal, &err));
	assert_false(journal->incomplete);
	for (const struct journal_path *path = journal->paths; path; path = path->hh.next) {
		const struct journal_file *file = journal_file(journal, path->state.before);
		const uint64_t flags = file ? file->state.flags : 0;

		assert_false((path->state.flags | flags) & (JOURNAL_BUSY | JOURNAL_MIXED));
		bh_buf_printf(&text, "%s:%s%s%s%s%s ", path->text + strlen("/host"),
			      file ? "B" : "", path->state.after ? "A" : "",
			      flags & JOURNAL_SAVED ? "S" : "", flags & JOURNAL_WRITTEN ? "W" : "",
			      flags & JOURNAL_ALTERED ? "T" : "");
	}
	journal_free(journal);
	assert_string_equal(bh_buf_text(&text), expected);
}

static uint64_t opened(uint64_t node, uint32_t flags)
{
	uint64_t handle;

	assert_int_equal(open_node(node, flags, &handle), 0);
	return handle;
}

static void changes_to_contents_are_recorded(void **unused)
{
	uint64_t a, d, e;

	prepare("echo old | tee a b c d e f g >only-opened");
	a = walk(WORK "/a");
	d = walk(WORK "/d");
	e = walk(WORK "/e");
	assert_int_equal(write_text(a, opened(a, O_RDWR), "new"), 0);
	opened(walk(WORK "/b"), O_WRONLY | O_TRUNC);
	assert_int_equal(ask(FUSE_SETATTR, walk(WORK "/c"), ARGS(setattr, FATTR_SIZE))->error, 0);
	assert_int_equal(ask(FUSE_FALLOCATE, d,
			     ARGS(fallocate, opened(d, O_RDWR), 0, 2,
				  FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE))
				 ->error,
			 0);
	assert_int_equal(
		ask(FUSE_COPY_FILE_RANGE, a,
		    ARGS(copy_file_range, opened(a, O_RDONLY), 0, e, opened(e, O_RDWR), 0, 2))
			->error,
		0);
	assert_int_equal(ask(FUSE_CREATE, work, ARGS(create, O_RDWR | O_TRUNC, 0644), "f")->error,
			 0);
	assert_int_equal(
		ask(FUSE_SETATTR, walk(WORK "/g"), ARGS(setattr, FATTR_MODE, .mode = 0700))->error,
		0);
	opened(walk(WORK "/only-opened"), O_RDWR);
	assert_recorded("/a:BASW /b:BASW /c:BASW /d:BASW /e:BASW :BA /f:BASW /g:BAT ");
}

static void only_an_append_to_a_large_file_saves_nothing(void **unused)
{
	uint64_t log, data;

	prepare("truncate -s 9M log data");
	log = walk(WORK "/log");
	data = walk(WORK "/data");
	assert_int_equal(ask(FUSE_WRITE, log,
			     ARGS(write, opened(log, O_WRONLY), 0, 1, .flags = O_APPEND),
			     .data = "x", .data_size = 1)
				 ->error,
			 0);
	assert_int_equal(write_text(data, opened(data, O_WRONLY), "x"), 0);
	assert_recorded("/log:BA /data:BASW ");
}

static void changes_to_names_are_recorded(void **unused)
{
	prepare("mkdir d empty; echo old | tee d/a gone >linked");
	assert_int_equal(ask(FUSE_CREATE, work, ARGS(create, O_RDWR, 0644), "file")->error, 0);
	assert_int_equal(ask(FUSE_MKDIR, work, ARGS(mkdir, 0755), "dir")->error, 0);
	assert_int_equal(ask(FUSE_MKNOD, work, ARGS(mknod, S_IFIFO | 0644), "pipe")->error, 0);
	assert_int_equal(ask(FUSE_SYMLINK, work, .name = "soft", .name2 = "file")->error, 0);
	assert_int_equal(ask(FUSE_LINK, work, ARGS(link, walk(WORK "/linked")), "hard")->error, 0);
	assert_int_equal(ask(FUSE_UNLINK, work, .name = "gone")->error, 0);
	assert_int_equal(ask(FUSE_RMDIR, work, .name = "empty")->error, 0);
	assert_int_equal(move(work, "d", work, "e"), 0);
	assert_recorded(":BA /file:A /dir:A /pipe:A /soft:A /linked:BA /hard:A /gone:BS /empty:B "
			"/d:B /e:A /d/a:B /e/a:A ");
}

static void a_rename_that_fails_changes_no_record(void **unused)
{
	prepare("mkdir d e; touch d/a e/a");
	assert_int_equal(move(work, "d", work, "e"), -ENOTEMPTY);
	assert_recorded(":BA /d:BA /e:BA /d/a:BA /e/a:BA ");
}

static void other_mounts_are_not_recorded(void **unused)
{
	prepare("true");
	assert_int_equal(ask(FUSE_MKDIR, walk(WORK "/other"), ARGS(mkdir, 0755), "d")->error, 0);
	assert_int_equal(ask(FUSE_MKDIR, walk("1/root"), ARGS(mkdir, 0755), "d")->error, 0);
	assert_recorded("");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		kernel_test(changes_to_contents_are_recorded),
		kernel_test(only_an_append_to_a_large_file_saves_nothing),
		kernel_test(changes_to_names_are_recorded),
		kernel_test(a_rename_that_fails_changes_no_record),
		kernel_test(other_mounts_are_not_recorded),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
