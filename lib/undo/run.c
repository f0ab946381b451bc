#include "undo/run.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/message.h"
#include "base/path.h"
#include "undo/place.h"

#define RECORD_VERSION 1
#define RECORD_FILE "record"
#define RECORD_SIZE_MAX (16 * BH_MIB)

/* Where a run is put together. Whoever has the lock on its parent may use it. */
#define DRAFT "draft"

void undo_run_close(struct undo_run *run)
{
	journal_free(bh_take(&run->journal));
}

void undo_run_free(struct undo_run *run)
{
	undo_run_close(run);
	bh_closep(&run->fd);
	bh_message_free(bh_take(&run->record));
	free(bh_take(&run->path));
}

void undo_runs_free(struct undo_runs *runs)
{
	for (size_t i = 0; i < runs->count; i++)
		undo_run_free(&runs->items[i]);
	free(runs->items);
	*runs = (struct undo_runs){ 0 };
}

static int load_record(struct undo_run *run, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/" RECORD_FILE, run->path);
	bh_auto(bh_buf_free) struct bh_buf bytes = { 0 };

	if (bh_read_file(AT_FDCWD, path, RECORD_SIZE_MAX, &bytes, err) < 0)
		return bh_err_result(err);
	run->record = undo__run__unpack(NULL, bytes.size, bytes.data);
	if (!run->record || run->record->n_roots == 0)
		return bh_refuse(err, EBADMSG, "%s is damaged", path);
	return 0;
}

int undo_run_save(const struct undo_run *run, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/" RECORD_FILE, run->path);
	bh_auto(bh_buf_free) struct bh_buf bytes = { 0 };

	bh_message_pack(run->record, &bytes);
	return bh_replace_file(AT_FDCWD, path, bytes.data, bytes.size, 0600, err);
}

/* Within a workspace the numbers decide, since the clock may have been set back. */
static void order_by_number(struct undo_runs *runs)
{
	for (struct undo_run *a = runs->items; a < runs->items + runs->count; a++) {
		for (struct undo_run *b = a + 1; b < runs->items + runs->count; b++) {
			const struct undo_run first = *a;

			if (b->record->number > a->record->number &&
			    bh_streq(undo_workspace(a), undo_workspace(b))) {
				*a = *b;
				*b = first;
			}
		}
	}
}

static int compare_ages(const void *a, const void *b)
{
	int64_t a_ns = ((const struct undo_run *)a)->record->started_ns;
	int64_t b_ns = ((const struct undo_run *)b)->record->started_ns;

	return (a_ns < b_ns) - (a_ns > b_ns);
}

/* A run that has no sound record is being removed, or was begun just before a power cut. */
static int add_run(const char *top, const char *name, struct undo_runs *runs, struct bh_err *err)
{
	bh_auto(undo_run_free) struct undo_run run = { bh_format("%s/%s", top, name), .fd = -1 };
	int result = load_record(&run, err);

	if (result == -ENOENT || result == -EBADMSG)
		bh_remove_tree(AT_FDCWD, run.path, err);
	if (result < 0)
		return result == -ENOENT || result == -EBADMSG ? 0 : result;
	runs->items = bh_realloc(runs->items, runs->count + 1, sizeof(run));
	runs->items[runs->count++] =
		(struct undo_run){ bh_take(&run.path), bh_take(&run.record), .fd = -1 };
	return 0;
}

int undo_runs_list(const char *data_dir, struct undo_runs *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *top = bh_format("%s/runs", data_dir);
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(AT_FDCWD, top);

	if (!dir)
		return errno == ENOENT ? 0 : bh_fail(err, errno, "open %s", top);
	for (struct dirent *found; (found = bh_next_entry(dir));)
		if (strchr(found->d_name, '-') && add_run(top, found->d_name, out, err) < 0)
			return bh_err_result(err);
	if (out->count > 1) {
		qsort(out->items, out->count, sizeof(*out->items), compare_ages);
		order_by_number(out);
	}
	return 0;
}

int undo_runs_find(const char *data_dir, const char *path, struct undo_runs *out,
		   struct bh_err *err)
{
	const char *innermost = NULL;
	size_t kept = 0;

	if (undo_runs_list(data_dir, out, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < out->count; i++) {
		const char *workspace = undo_workspace(&out->items[i]);

		if (bh_path_within(path, workspace) &&
		    (!innermost || strlen(workspace) > strlen(innermost)))
			innermost = workspace;
	}
	for (size_t i = 0; i < out->count; i++) {
		if (bh_streq(undo_workspace(&out->items[i]), innermost))
			out->items[kept++] = out->items[i];
		else
			undo_run_free(&out->items[i]);
	}
	out->count = kept;
	return 0;
}

static bool overlap(const Undo__Run *a, const Undo__Run *b)
{
	for (size_t i = 0; i < a->n_roots; i++)
		for (size_t j = 0; j < b->n_roots; j++)
			if (bh_path_within(a->roots[i], b->roots[j]) ||
			    bh_path_within(b->roots[j], a->roots[i]))
				return true;
	return false;
}

const struct undo_run *undo_runs_find_live(const struct undo_runs *all, const struct undo_run *run)
{
	for (size_t i = 0; i < all->count; i++)
		if (overlap(all->items[i].record, run->record) && undo_run_is_live(&all->items[i]))
			return &all->items[i];
	return NULL;
}

const struct undo_run *undo_runs_find_outer(const struct undo_runs *all, const struct undo_run *run)
{
	for (size_t i = 0; i < all->count; i++) {
		const struct undo_run *other = &all->items[i];

		if (other->record->started_ns > run->record->started_ns &&
		    !bh_path_within(undo_workspace(other), undo_workspace(run)) &&
		    bh_path_within(undo_workspace(run), undo_workspace(other)))
			return other;
	}
	return NULL;
}

static int open_file(const struct undo_run *run, const char *name, int flags, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", run->path, name);
	int fd = open(path, flags | O_CLOEXEC, 0600);

	return fd < 0 ? bh_fail(err, errno, "open %s", path) : fd;
}

static int lock_folder(const char *path, int operation, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, operation)) < 0)
		return bh_fail(err, errno, "lock %s", path);
	return bh_take_fd(&fd);
}

static int make_draft(struct undo_run *run, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1, contents_fd = -1;

	if (bh_remove_tree(AT_FDCWD, run->path, err) < 0 || bh_make_dirs(run->path, 0700, err) < 0)
		return bh_err_result(err);
	if ((run->fd = lock_folder(run->path, LOCK_SH, err)) < 0 ||
	    (fd = open_file(run, JOURNAL_FILE, O_WRONLY | O_CREAT, err)) < 0 ||
	    (contents_fd = open_file(run, JOURNAL_CONTENTS_FILE, O_WRONLY | O_CREAT, err)) < 0)
		return bh_err_result(err);
	return journal_format(fd, err) ?: undo_run_save(run, err);
}

static int choose_number(const char *data_dir, struct undo_run *run, struct bh_err *err)
{
	bh_auto(undo_runs_free) struct undo_runs runs = { 0 };

	if (undo_runs_find(data_dir, undo_workspace(run), &runs, err) < 0)
		return bh_err_result(err);
	run->record->number = 1;
	if (runs.count > 0 && bh_streq(undo_workspace(runs.items), undo_workspace(run)))
		run->record->number += runs.items->record->number;
	return 0;
}

int undo_run_begin(const char *data_dir, const Undo__Run *record, struct undo_run *out,
		   struct bh_err *err)
{
	bh_auto(bh_freep) char *top = bh_format("%s/runs", data_dir), *path = NULL;
	bh_auto(bh_closep) int lock_fd =
		bh_make_dirs(top, 0700, err) ?: lock_folder(top, LOCK_EX, err);

	*out = (struct undo_run){ bh_format("%s/" DRAFT, top), bh_message_copy(record), .fd = -1 };
	out->record->version = RECORD_VERSION;
	out->record->started_ns = bh_clock_ns(CLOCK_REALTIME);
	if (lock_fd < 0 || choose_number(data_dir, out, err) < 0 || make_draft(out, err) < 0)
		return bh_err_result(err);
	path = bh_format("%s/%016" PRIx64 "-%u", top,
			 bh_checksum(record->roots[0], strlen(record->roots[0])),
			 out->record->number);
	if (rename(out->path, path) < 0)
		return bh_fail(err, errno, "make %s", path);
	free(out->path);
	out->path = bh_take(&path);
	return 0;
}

static int locate(void *record, int fd, char **out)
{
	bh_auto(bh_freep) char *path = bh_path_of_fd(fd);

	if (!path || !undo_root_of(record, path))
		return path ? -ENOENT : -ESTALE;
	*out = bh_take(&path);
	return 0;
}

static int load_journal(struct undo_run *run, bool to_write, struct bh_err *err)
{
	const struct journal_host host = { "/proc/self/fd/", locate, run->record,
					   run->record->limit_bytes };
	const int flags = to_write ? O_RDWR : O_RDONLY;
	bh_auto(bh_closep) int fd = -1, contents_fd = -1;

	if ((run->fd < 0 && (run->fd = lock_folder(run->path, LOCK_SH, err)) < 0) ||
	    (fd = open_file(run, JOURNAL_FILE, flags, err)) < 0 ||
	    (contents_fd = open_file(run, JOURNAL_CONTENTS_FILE, flags, err)) < 0)
		return bh_err_result(err);
	if (to_write && fcntl(fd, F_OFD_SETLK, &JOURNAL_LOCK) < 0)
		return bh_refuse(err, EBUSY, "it has not ended, or is being undone");
	run->journal = journal_new(bh_take_fd(&fd), bh_take_fd(&contents_fd), &host);
	return journal_load(run->journal, err);
}

int undo_run_open(struct undo_run *run, bool to_write, struct bh_err *err)
{
	undo_run_close(run);
	if (run->record->version != RECORD_VERSION)
		return bh_refuse(err, ENOTSUP,
				 "run %u has version %u, and this release reads version %d",
				 run->record->number, run->record->version, RECORD_VERSION);
	if (load_journal(run, to_write, err) == 0)
		return 0;
	undo_run_close(run);
	return bh_wrap(err, "run %u", run->record->number);
}

bool undo_run_is_live(const struct undo_run *run)
{
	struct flock lock = JOURNAL_LOCK;
	struct bh_err ignored;
	bh_auto(bh_closep) int fd = open_file(run, JOURNAL_FILE, O_RDONLY, &ignored);

	return fd >= 0 && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool undo_run_is_spent(const struct undo_run *run)
{
	bh_auto(bh_freep) char *path = bh_format("%s/" JOURNAL_FILE, run->path);
	struct stat journal;

	return run->record->undone || (stat(path, &journal) == 0 &&
				       (size_t)journal.st_size <= sizeof(struct journal_header));
}
