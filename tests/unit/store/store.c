#include "unit.h"

#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "store/store.h"

#define LAYER_SIZE (64 * BH_KIB)

static struct bh_err err;
static struct store *store;
static char folder[4096];

static int set_up(void **unused)
{
	snprintf(folder, sizeof(folder), "%s/store.XXXXXX", getenv("TMPDIR") ?: "/tmp");
	return mkdtemp(folder) ? store_open(folder, &store, &err) : -1;
}

static int tear_down(void **unused)
{
	store_close(store);
	return bh_remove_tree(AT_FDCWD, folder, &err);
}

static size_t count_files(int dir_fd, const char *path)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(dir_fd, path);
	size_t count = 0;

	while (bh_next_entry(dir))
		count++;
	return count;
}

static void add_layer(struct store_entry *entry)
{
	static const char data[LAYER_SIZE] = "layer";
	bh_auto(bh_freep) char *file = store_new_file_name("disk");
	bh_auto(bh_closep) int fd = store_open_file(entry, file, O_WRONLY | O_CREAT | O_EXCL, &err);

	assert_int_equal(bh_write_all(fd, data, sizeof(data)), 0);
	bh_strings_add(&entry->record->disk->layers, &entry->record->disk->n_layers, file);
}

static int make_image(const char *name, const char *source, bool replace)
{
	bh_auto(store_entry_freep) struct store_entry *draft = NULL;

	assert_int_equal(store_draft(store, STORE_IMAGE, name, &draft, &err), 0);
	draft->record->source = bh_strdup(source);
	add_layer(draft);
	return store_commit(draft, replace, &err);
}

static struct store_entry *get(enum store_kind kind, const char *name, enum store_lock lock)
{
	struct store_entry *entry = NULL;

	if (store_get(store, kind, name, lock, &entry, &err) < 0)
		fail_msg("%s", err.text);
	return entry;
}

static void references_are_names_and_paths_are_not(void **unused)
{
	static const char *const bad[] = { "", ".", "..", "../a", "/a", "-a", "a b", "a+b", "a\n" };
	bh_auto(store_names_free) struct store_names list = { 0 };

	for (size_t i = 0; i < bh_countof(bad); i++)
		assert_int_equal(store_check_name(STORE_IMAGE, bad[i], &err), -EINVAL);
	assert_int_equal(store_check_name(STORE_SANDBOX, "a/b", &err), -EINVAL);
	assert_int_equal(make_image("localhost:5000/a/b:tag", "", false), 0);
	assert_int_equal(make_image("a/../../b", "", false), 0);
	assert_int_equal(store_list(store, STORE_IMAGE, &list, &err), 0);
	assert_int_equal(list.count, 2);
	assert_string_equal(list.names[0], "a/../../b");
	assert_string_equal(list.names[1], "localhost:5000/a/b:tag");
	assert_int_equal(count_files(store->fd, "images"), 2);
}

static void the_tag_latest_may_be_left_out(void **unused)
{
	assert_int_equal(make_image("a:latest", "", false), 0);
	assert_int_equal(make_image("b", "", false), 0);
	store_entry_free(get(STORE_IMAGE, "a", STORE_SHARED));
	assert_int_equal(store_remove(store, STORE_IMAGE, "b:latest", &err), 0);
	assert_int_equal(store_remove(store, STORE_IMAGE, "a:1", &err), -ENOENT);
}

static void a_taken_name_is_refused_or_replaced(void **unused)
{
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;

	assert_int_equal(make_image("a", "first", false), 0);
	assert_int_equal(make_image("a", "second", false), -EEXIST);
	assert_int_equal(make_image("a", "third", true), 0);
	entry = get(STORE_IMAGE, "a", STORE_SHARED);
	assert_string_equal(entry->record->source, "third");
	assert_int_equal(count_files(store->fd, "drafts"), 0);
}

static void a_linked_layer_outlives_its_image(void **unused)
{
	bh_auto(store_entry_freep) struct store_entry *sandbox = NULL;
	struct store_entry *image;
	Store__Disk *disk;

	assert_int_equal(make_image("a", "", false), 0);
	image = get(STORE_IMAGE, "a", STORE_SHARED);
	assert_int_equal(store_draft(store, STORE_SANDBOX, "a", &sandbox, &err), 0);
	disk = sandbox->record->disk;
	bh_strings_add(&disk->layers, &disk->n_layers, image->record->disk->layers[0]);
	assert_int_equal(store_link(image, sandbox, disk->layers, 1, &err), 0);
	assert_int_equal(store_commit(sandbox, false, &err), 0);
	store_entry_free(image);
	assert_int_equal(store_usage(sandbox).own_bytes, 0);
	assert_int_equal(store_remove(store, STORE_IMAGE, "a", &err), 0);
	assert_true(store_usage(sandbox).own_bytes > 0);
	assert_int_equal(count_files(store->fd, "images") + count_files(store->fd, "drafts"), 0);
}

static void saving_removes_the_files_that_the_record_dropped(void **unused)
{
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;

	assert_int_equal(make_image("a", "", false), 0);
	entry = get(STORE_IMAGE, "a", STORE_EXCLUSIVE);
	free(entry->record->disk->layers[--entry->record->disk->n_layers]);
	add_layer(entry);
	assert_int_equal(count_files(entry->fd, "."), 3);
	assert_int_equal(store_save(entry, &err), 0);
	assert_int_equal(count_files(entry->fd, "."), 2);
	assert_true(store_usage(entry).total_bytes > 0);
}

static void reopen(void)
{
	struct store *again = NULL;

	assert_int_equal(store_open(folder, &again, &err), 0);
	store_close(again);
}

static void a_sweep_spares_a_living_draft(void **unused)
{
	bh_auto(store_entry_freep) struct store_entry *draft = NULL;

	assert_int_equal(store_draft(store, STORE_IMAGE, "a", &draft, &err), 0);
	assert_int_equal(mkdirat(store->fd, "drafts/dead", 0700), 0);
	reopen();
	assert_int_equal(count_files(store->fd, "drafts"), 1);
	assert_int_equal(store_commit(draft, false, &err), 0);
}

static _Noreturn void write_forever(void)
{
	while (make_image("a", "", true) == 0)
		reopen();
	_exit(1);
}

static void writers_that_race_and_are_killed_leave_a_whole_image(void **unused)
{
	assert_int_equal(make_image("a", "", false), 0);
	for (unsigned round = 0; round < 30; round++) {
		bh_auto(store_entry_freep) struct store_entry *entry = NULL;
		pid_t writers[2];
		int status;

		for (size_t i = 0; i < bh_countof(writers); i++)
			if ((writers[i] = fork()) == 0)
				write_forever();
		usleep(round * 700);
		store_entry_free(get(STORE_IMAGE, "a", STORE_UNLOCKED));
		for (size_t i = 0; i < bh_countof(writers); i++) {
			kill(writers[i], SIGKILL);
			waitpid(writers[i], &status, 0);
			assert_true(WIFSIGNALED(status));
		}
		reopen();
		entry = get(STORE_IMAGE, "a", STORE_SHARED);
		assert_true(store_usage(entry).total_bytes > 0);
		assert_int_equal(count_files(store->fd, "drafts"), 0);
	}
}

static void a_newer_record_is_refused_and_can_be_removed(void **unused)
{
	static const char text[] = "{\"version\": 2}";
	struct store_entry *entry = NULL;

	assert_int_equal(make_image("a", "", false), 0);
	bh_replace_file(store->fd, "images/a/record.json", text, strlen(text), 0600, &err);
	assert_true(store_get(store, STORE_IMAGE, "a", STORE_SHARED, &entry, &err) < 0);
	assert_contains(err.text, "version 2");
	assert_int_equal(store_remove(store, STORE_IMAGE, "a", &err), 0);
}

static void folders_are_made_private(void **unused)
{
	struct stat found;

	assert_int_equal(fchmodat(store->fd, "sandboxes", 0755, 0), 0);
	reopen();
	assert_int_equal(fstatat(store->fd, "sandboxes", &found, 0), 0);
	assert_int_equal(found.st_mode & ALLPERMS, 0700);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(references_are_names_and_paths_are_not),
		TEST(the_tag_latest_may_be_left_out),
		TEST(a_taken_name_is_refused_or_replaced),
		TEST(a_linked_layer_outlives_its_image),
		TEST(saving_removes_the_files_that_the_record_dropped),
		TEST(a_sweep_spares_a_living_draft),
		TEST(writers_that_race_and_are_killed_leave_a_whole_image),
		TEST(a_newer_record_is_refused_and_can_be_removed),
		TEST(folders_are_made_private),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
