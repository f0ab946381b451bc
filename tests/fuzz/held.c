/*
 * The input describes a store and the host's files beside it, as a compromised VM might leave them:
 * each entry is a byte for its kind, and a name. Every change is shown, and then accepted or
 * dropped, and that must change nothing outside the workspace.
 */
#include "protocol/held.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "confined/confined.h"
#include "fuzz.h"
#include "review/changes.h"

#define ENTRIES_MAX 64

static const char *const suffixes[] = { "",	  HELD_NEW,	HELD_GONE, HELD_BENEATH,
					HELD_OWN, HELD_PARTIAL, "",	   HELD_NEW };

__typeof__(confined_run) __wrap_confined_run;

int __wrap_confined_run(const struct confined_job *job, size_t max_size, struct bh_buf *out,
			struct bh_err *err)
{
	return 1;
}

/* A new folder takes the place of *dir_fd, so that later entries lie in it. */
static void make_entry(int *dir_fd, uint8_t kind, const char *name, const char *outside)
{
	bh_auto(bh_freep) char *whole = bh_format("%s%s", name, suffixes[kind & 7]);
	bh_auto(bh_closep) int fd = -1;

	if (strchr(whole, '/') || bh_streq(whole, ".."))
		return;
	if ((kind & 0x18) == 0x08) {
		int ignored __attribute__((unused)) = symlinkat(outside, *dir_fd, whole);
	} else if ((kind & 0x18) == 0x10) {
		mkdirat(*dir_fd, whole, 0755);
		fd = openat(*dir_fd, whole, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	} else {
		mknodat(*dir_fd, whole, kind & 0x18 ? S_IFIFO | 0644 : S_IFREG | 0644, 0);
	}
	if (fd >= 0) {
		close(*dir_fd);
		*dir_fd = bh_take_fd(&fd);
	}
}

static void make_entries(struct bh_reader input, const char *workspace, const char *store,
			 const char *outside)
{
	bh_auto(bh_closep) int dir_fd = review_open_file(store, O_PATH);

	for (int i = 0; i < ENTRIES_MAX && input.left > 0; i++) {
		uint8_t kind = bh_read_u8(&input);
		const char *name = bh_read_string(&input);

		if (kind & 0x20) {
			close(dir_fd);
			dir_fd = review_open_file(kind & 0x40 ? workspace : store, O_PATH);
		}
		if (name)
			make_entry(&dir_fd, kind, kind & 0x80 ? HELD_STORE : name, outside);
	}
}

static void decide_all(const char *workspace, char *store, bool accept)
{
	const struct review_paths stores = { &store, 1 };
	bh_auto(review_changes_free) struct review_changes changes = { 0 };
	struct bh_err err;

	review_list_changes(&stores, &changes, &err);
	for (size_t i = 0; i < changes.count; i++) {
		const struct review_change *change = &changes.items[i];
		bh_auto(bh_buf_free) struct bh_buf text = { 0 };

		if (!bh_path_within(change->path, workspace) || strstr(change->path, "/../"))
			abort();
		review_format_change(change, change->path, 0, &text, &err);
		(accept ? review_accept : review_drop)(change, &err);
	}
	review_list_changes(&stores, &changes, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	bh_auto(bh_freep) char *pattern = bh_format("%s/held.XXXXXX", getenv("TMPDIR") ?: "/tmp");
	bh_auto(bh_freep) char *top = realpath(mkdtemp(pattern) ?: "", NULL);
	bh_auto(bh_freep) char *workspace = review_join(top, "w");
	bh_auto(bh_freep) char *store = review_join(workspace, HELD_STORE);
	bh_auto(bh_freep) char *outside = review_join(top, "outside");
	bh_auto(bh_freep) char *file = review_join(outside, "a");
	struct bh_err err;
	ino_t inode;

	if (bh_make_dirs(store, 0755, &err) < 0 || mkdir(outside, 0755) < 0 ||
	    mknod(file, S_IFREG | 0644, 0) < 0)
		abort();
	inode = review_stat(file).st_ino;
	make_entries((struct bh_reader){ data, size }, workspace, store, outside);
	decide_all(workspace, store, size % 4);
	if (review_stat(file).st_ino != inode || unlink(file) < 0 || rmdir(outside) < 0 ||
	    bh_remove_tree(AT_FDCWD, top, &err) < 0)
		abort();
	return 0;
}
