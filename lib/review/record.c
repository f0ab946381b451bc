#include "review/record.h"

#include <inttypes.h>
#include <time.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/file.h"

#define RECORD_VERSION 1
#define RECORD_SIZE_MAX (256 * BH_MIB)
#define KEEP_S (90L * 24 * 3600)

static const char *const prefixes[] = { "workspace-", "repository-" };

static char *name_of(enum review_record_kind kind, const char *path)
{
	return bh_format("%s%016" PRIx64, prefixes[kind], bh_checksum(path, strlen(path)));
}

int review_records_open(const char *data_dir, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/review", data_dir);
	bh_auto(bh_closep) int fd = -1;
	struct stat info;

	if (bh_make_dirs(path, 0700, err) < 0)
		return bh_err_result(err);
	fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &info) < 0)
		return bh_fail(err, errno, "open %s", path);
	if (info.st_uid != geteuid())
		return bh_refuse(
			err, EPERM,
			"%s is not a folder of this user's: set \"data_dir\" to one that is", path);
	return bh_take_fd(&fd);
}

/* Returns NULL if the file is damaged, as after a power cut. */
static Review__Record *read_record(int dir_fd, const char *name)
{
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };
	struct bh_err err;

	if (bh_read_file(dir_fd, name, RECORD_SIZE_MAX, &packed, &err) < 0)
		return NULL;
	return review__record__unpack(NULL, packed.size, packed.data);
}

/* What replaces a damaged record assumes the worst. */
static Review__Record *blank_record(enum review_record_kind kind, const char *path, bool damaged)
{
	Review__Record *record = bh_message_new(&review__record__descriptor);

	record->version = RECORD_VERSION;
	record->path = bh_strdup(path);
	if (kind == REVIEW_WORKSPACE) {
		record->workspace = bh_message_new(&review__workspace__descriptor);
		record->workspace->has_unsettled = record->workspace->unsettled = damaged;
	} else {
		record->ledger = bh_message_new(&git__ledger__descriptor);
		record->ledger->has_overdue = record->ledger->overdue = damaged;
	}
	return record;
}

int review_record_load(int dir_fd, enum review_record_kind kind, const char *path,
		       Review__Record **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *name = name_of(kind, path);
	bh_auto(bh_message_freep) Review__Record *record = read_record(dir_fd, name);
	bool stored = faccessat(dir_fd, name, F_OK, 0) == 0;

	if (record && record->version != RECORD_VERSION)
		return bh_refuse(err, EPROTONOSUPPORT,
				 "the record review/%s in the data folder has version %u, and this "
				 "release reads version %d",
				 name, record->version, RECORD_VERSION);
	if (record && bh_streq(record->path, path) &&
	    (kind == REVIEW_WORKSPACE ? record->workspace != NULL : record->ledger != NULL))
		*out = bh_take(&record);
	else
		*out = blank_record(kind, path, stored);
	return stored;
}

int review_record_save(int dir_fd, const Review__Record *record, struct bh_err *err)
{
	bh_auto(bh_freep) char *name =
		name_of(record->workspace ? REVIEW_WORKSPACE : REVIEW_REPOSITORY, record->path);
	bh_auto(bh_buf_free) struct bh_buf packed = { 0 };

	bh_message_pack(record, &packed);
	return bh_replace_file(dir_fd, name, packed.data, packed.size, 0600, err);
}

static void sweep(int dir_fd, const char *name, struct review_paths *unsettled)
{
	bh_auto(bh_message_freep) Review__Record *record = NULL;
	struct stat info;
	bool old = fstatat(dir_fd, name, &info, 0) == 0 && info.st_mtime + KEEP_S < time(NULL);

	if (old || bh_skip_prefix(name, prefixes[REVIEW_WORKSPACE]))
		record = read_record(dir_fd, name);
	if (!record || record->version != RECORD_VERSION)
		return;
	if (old && !review_stat(record->path).st_mode)
		unlinkat(dir_fd, name, 0);
	else if (record->workspace && record->workspace->unsettled)
		for (size_t i = 0; i < record->workspace->n_roots; i++)
			review_paths_add(unsettled, record->workspace->roots[i]);
}

void review_records_sweep(int dir_fd, struct review_paths *unsettled)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(dir_fd, ".");

	for (struct dirent *entry; dir && (entry = bh_next_entry(dir));)
		sweep(dir_fd, entry->d_name, unsettled);
}
