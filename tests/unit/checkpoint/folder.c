/* The test plays the guest, and writes into a draft's folder. */
#include "unit.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "checkpoint/folder.h"

#define MAX_SIZE 100000
#define LIMIT ((struct checkpoint_size){ MAX_SIZE, 3 })
#define PAGES "a/bulkhead/criu/pages-1.img"

static char folder[64];
static struct bh_err err;

static void put(int dir_fd, const char *path, const char *text)
{
	assert_int_equal(bh_replace_file(dir_fd, path, text, strlen(text), 04777, &err), 0);
}

static struct checkpoint_folder *draft(const char *path, const char *parent_path)
{
	struct checkpoint_folder *image = NULL;

	assert_int_equal(checkpoint_folder_draft(path, parent_path, &image, &err), 0);
	put(image->files_fd, "pages-1.img", "some memory");
	return image;
}

static void store(const char *path, const char *parent_path)
{
	bh_auto(checkpoint_folder_closep) struct checkpoint_folder *image =
		draft(path, parent_path);

	assert_int_equal(checkpoint_folder_commit(image, LIMIT, &err), 0);
}

/* The error, or "whole". */
static const char *inspect(const char *path)
{
	bh_auto(checkpoint_folder_closep) struct checkpoint_folder *image = NULL;

	return checkpoint_folder_open(path, true, &image, &err) < 0 ? err.text : "whole";
}

static void assert_refused(struct checkpoint_folder *image, const char *reason)
{
	assert_true(checkpoint_folder_commit(image, LIMIT, &err) < 0);
	assert_contains(err.text, reason);
	checkpoint_folder_close(image);
	assert_int_equal(access("a/.bulkhead-draft", F_OK), -1);
}

static void an_image_is_whole_and_private_only_once_it_is_committed(void **unused)
{
	bh_auto(checkpoint_folder_closep) struct checkpoint_folder *image = draft("a", NULL);
	struct stat status;

	assert_contains(inspect("a"), "holds no checkpoint");
	assert_int_equal(checkpoint_folder_draft_size("a").bytes, strlen("some memory"));
	assert_int_equal(checkpoint_folder_commit(image, LIMIT, &err), 0);
	assert_string_equal(inspect("a"), "whole");
	assert_int_equal(stat(PAGES, &status), 0);
	assert_int_equal(status.st_mode & ALLPERMS, 0600);
}

static void what_a_hostile_guest_leaves_is_refused_and_replaces_nothing(void **unused)
{
	struct checkpoint_folder *image;

	store("a", NULL);
	image = draft("a", NULL);
	assert_int_equal(symlinkat("../../../outside", image->files_fd, "link.img"), 0);
	put(AT_FDCWD, "outside", "kept");
	assert_refused(image, "link.img is not a regular file");
	image = draft("a", NULL);
	assert_int_equal(mkfifoat(image->files_fd, "fifo.img", 0600), 0);
	assert_refused(image, "fifo.img is not a regular file");
	image = draft("a", NULL);
	assert_int_equal(mkdirat(image->files_fd, "more", 0700), 0);
	assert_refused(image, "over its limit");
	image = draft("a", NULL);
	assert_int_equal(truncate("a/.bulkhead-draft/criu/pages-1.img", MAX_SIZE + 1), 0);
	assert_refused(image, "over its limit");
	image = draft("a", NULL);
	for (char name[] = "a"; *name <= 'c'; ++*name)
		put(image->files_fd, name, "");
	assert_refused(image, "over its limit of 3 files");
	image = draft("a", NULL);
	put(image->files_fd, "\033[2J", "");
	assert_refused(image, "a name that criu would not use");
	assert_string_equal(inspect("a"), "whole");
}

static void a_directory_named_parent_hides_nothing_when_there_is_no_parent(void **unused)
{
	bh_auto(checkpoint_folder_closep) struct checkpoint_folder *image = draft("a", NULL);

	assert_int_equal(mkdirat(image->files_fd, CHECKPOINT_PARENT_NAME, 0700), 0);
	put(image->files_fd, CHECKPOINT_PARENT_NAME "/hidden", "bytes");
	assert_true(checkpoint_folder_draft_size("a").bytes > MAX_SIZE);
}

static void damage_is_named(void **unused)
{
	store("a", NULL);
	put(AT_FDCWD, PAGES, "some mEmory");
	assert_contains(inspect("a"), "is damaged: pages-1.img has changed");
	assert_int_equal(unlink(PAGES), 0);
	assert_contains(inspect("a"), "is damaged: pages-1.img is missing");
	put(AT_FDCWD, "a/bulkhead/manifest.json", "{\"version\": 2}");
	assert_contains(inspect("a"), "has format version 2");
	put(AT_FDCWD, "a/bulkhead/manifest.json", "{");
	assert_contains(inspect("a"), "is damaged");
}

static void an_image_needs_the_very_parent_that_it_was_made_from(void **unused)
{
	struct checkpoint_folder *image = NULL;

	store("a", NULL);
	store("b", "../a");
	assert_string_equal(inspect("b"), "whole");
	assert_int_equal(checkpoint_folder_draft("a", "../b", &image, &err), -EINVAL);
	assert_contains(err.text, "cannot replace its own parent");
	store("a", NULL);
	assert_contains(inspect("b"), "has been replaced");
}

static void a_folder_takes_one_draft_at_a_time_and_loses_no_stranger(void **unused)
{
	bh_auto(checkpoint_folder_closep) struct checkpoint_folder *first = draft("a", NULL);
	struct checkpoint_folder *second = NULL;

	assert_int_equal(checkpoint_folder_draft("a", NULL, &second, &err), -EBUSY);
	assert_int_equal(checkpoint_folder_commit(first, LIMIT, &err), 0);
	assert_int_equal(bh_make_dirs("b/bulkhead", 0700, &err), 0);
	assert_int_equal(checkpoint_folder_draft("b", NULL, &second, &err), -EEXIST);
}

static int enter_folder(void **unused)
{
	snprintf(folder, sizeof(folder), "/tmp/checkpoint-image.XXXXXX");
	return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_folder(void **unused)
{
	return bh_remove_tree(AT_FDCWD, folder, &err);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_folder, remove_folder)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_image_is_whole_and_private_only_once_it_is_committed),
		TEST(what_a_hostile_guest_leaves_is_refused_and_replaces_nothing),
		TEST(a_directory_named_parent_hides_nothing_when_there_is_no_parent),
		TEST(damage_is_named),
		TEST(an_image_needs_the_very_parent_that_it_was_made_from),
		TEST(a_folder_takes_one_draft_at_a_time_and_loses_no_stranger),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
