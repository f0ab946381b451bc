#include "unit.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"

static struct bh_buf synced;
static const char *watched_path;

/* Takes the place of the C library's, and notes what was synced and whether the path existed. */
int fsync(int fd)
{
	struct stat file;

	assert_int_equal(fstat(fd, &file), 0);
	bh_buf_printf(&synced, "%s %s;", S_ISDIR(file.st_mode) ? "folder" : "file",
		      access(watched_path, F_OK) == 0 ? "after" : "before");
	return 0;
}

static void a_synced_file_is_on_disk_before_it_gets_its_name(void **unused)
{
	bh_auto(bh_freep) char *path =
		bh_format("%s/synced.%d", getenv("TMPDIR") ?: "/tmp", getpid());
	struct bh_err err;

	watched_path = path;
	assert_int_equal(bh_replace_file_synced(path, "{}", 2, 0600, &err), 0);
	assert_int_equal(unlink(path), 0);
	assert_string_equal(bh_buf_text(&synced), "file before;folder after;");
	bh_buf_free(&synced);
}

static void make_chain(int top_fd, const char *name, int depth)
{
	int fd = dup(top_fd);

	while (depth-- > 0) {
		bh_auto(bh_closep) int parent_fd = fd;

		assert_int_equal(mkdirat(parent_fd, name, 0700), 0);
		fd = openat(parent_fd, name, O_PATH | O_CLOEXEC);
	}
	assert_int_equal(mknodat(fd, "leaf", S_IFREG | 0600, 0), 0);
	close(fd);
}

static void a_deep_tree_is_removed_with_few_descriptors(void **unused)
{
	bh_auto(bh_freep) char *top = bh_format("%s/file.XXXXXX", getenv("TMPDIR") ?: "/tmp");
	bh_auto(bh_closep) int top_fd = open(mkdtemp(top) ?: "", O_PATH | O_CLOEXEC);
	struct bh_err err;

	make_chain(top_fd, "a", 500);
	/* These take the names under which deep folders are moved up. */
	make_chain(top_fd, ".deep0", 100);
	assert_int_equal(mknodat(top_fd, ".deep1", S_IFREG | 0600, 0), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }), 0);

	assert_int_equal(bh_remove_tree(AT_FDCWD, top, &err), 0);
	assert_int_equal(access(top, F_OK), -1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_synced_file_is_on_disk_before_it_gets_its_name),
		cmocka_unit_test(a_deep_tree_is_removed_with_few_descriptors),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
