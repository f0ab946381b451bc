/* What is inside an entry's folder. */
#include "store/record.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/message.h"
#include "json/json.h"

#define RECORD_VERSION 1
#define RECORD_FILE "record.json"
#define NEXT_RECORD_FILE "record.next"
#define STAT_BLOCK_SIZE 512

/* The files that a record names, counted from 0, and then NULL. */
static const char *file_at(const Store__Record *record, size_t index)
{
	const Store__Disk *disk = record->disk;

	if (index < disk->n_layers)
		return disk->layers[index];
	index -= disk->n_layers;
	if (index < record->n_retained)
		return record->retained[index];
	index -= record->n_retained;
	return record->memory && index < record->memory->n_files ? record->memory->files[index]
								 : NULL;
}

static bool names_file(const Store__Record *record, const char *name)
{
	const char *file;

	for (size_t i = 0; (file = file_at(record, i)); i++)
		if (bh_streq(file, name))
			return true;
	return false;
}

static void fill_in(Store__Record *record)
{
	record->defaults = record->defaults ?: bh_message_new(&store__defaults__descriptor);
	record->disk = record->disk ?: bh_message_new(&store__disk__descriptor);
}

Store__Record *store_record_new(void)
{
	Store__Record *record = bh_message_new(&store__record__descriptor);

	record->version = RECORD_VERSION;
	record->has_created_ns = true;
	record->created_ns = bh_clock_ns(CLOCK_REALTIME);
	fill_in(record);
	return record;
}

int store_record_load(int dir_fd, Store__Record **out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Store__Record *record = NULL;
	const char *file;

	if (json_load(dir_fd, RECORD_FILE, &store__record__descriptor, 0, &record, err) < 0)
		return bh_err_result(err);
	if (record->version != RECORD_VERSION)
		return bh_refuse(err, EPROTONOSUPPORT,
				 "its record has version %u, and this release reads version %d",
				 record->version, RECORD_VERSION);
	fill_in(record);
	for (size_t i = 0; (file = file_at(record, i)); i++)
		if (file[0] == '\0' || file[0] == '.' || strchr(file, '/'))
			return bh_refuse(err, EINVAL, "its record names a file outside its folder");
	*out = bh_take(&record);
	return 0;
}

int store_reload(struct store_entry *entry, struct bh_err *err)
{
	Store__Record *record = NULL;

	if (store_record_load(entry->fd, &record, err) < 0)
		return bh_err_result(err);
	bh_message_free(entry->record);
	entry->record = record;
	return 0;
}

int store_borrow(int fd, struct store_entry **out, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *entry = bh_new(struct store_entry);

	*entry = (struct store_entry){ NULL, STORE_SANDBOX, bh_strdup("the sandbox"), fd };
	if (store_reload(entry, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&entry);
	return 0;
}

static void set_names(char ***list, size_t *length, char *const *names, size_t count)
{
	while (*length > 0)
		free((*list)[--*length]);
	for (size_t i = 0; i < count; i++)
		bh_strings_add(list, length, names[i]);
}

void store_set_memory(Store__Record *record, char *const *files, size_t count)
{
	bh_message_free(bh_take(&record->memory));
	if (count == 0)
		return;
	record->memory = bh_message_new(&store__memory__descriptor);
	set_names(&record->memory->files, &record->memory->n_files, files, count);
}

void store_retain(Store__Record *record, char *const *files, size_t count)
{
	set_names(&record->retained, &record->n_retained, files, count);
}

char *store_new_file_name(const char *prefix)
{
	uint64_t random[2];

	if (TEMP_FAILURE_RETRY(getrandom(random, sizeof(random), 0)) < 0)
		abort();
	return bh_format("%s-%016" PRIx64 "%016" PRIx64, prefix, random[0], random[1]);
}

int store_open_file(const struct store_entry *entry, const char *file, int flags,
		    struct bh_err *err)
{
	int fd = openat(entry->fd, file, flags | O_NOFOLLOW | O_CLOEXEC, 0600);

	return fd < 0 ? bh_fail(err, errno, "open %s of %s", file, entry->name) : fd;
}

int store_link(const struct store_entry *from, struct store_entry *to, char *const *files,
	       size_t count, struct bh_err *err)
{
	for (size_t i = 0; i < count; i++)
		if (linkat(from->fd, files[i], to->fd, files[i], 0) < 0)
			return bh_fail(err, errno, "link %s of %s", files[i], from->name);
	return 0;
}

static int sync_file(const struct store_entry *entry, const char *file, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = store_open_file(entry, file, O_RDONLY, err);

	if (fd < 0)
		return fd;
	return fsync(fd) < 0 ? bh_fail(err, errno, "sync %s of %s", file, entry->name) : 0;
}

/* The first sync of the folder keeps a record from reaching the disk before its files' names. */
static int write_record(const struct store_entry *entry, struct bh_err *err)
{
	bh_auto(bh_freep) char *text = json_encode(entry->record, JSON_PRETTY);
	bh_auto(bh_closep) int fd =
		store_open_file(entry, NEXT_RECORD_FILE, O_WRONLY | O_CREAT | O_TRUNC, err);
	int result;

	if (fd < 0)
		return fd;
	result = bh_write_all(fd, text, strlen(text));
	if (result == 0 && (fsync(fd) < 0 || (!entry->draft && fsync(entry->fd) < 0) ||
			    renameat(entry->fd, NEXT_RECORD_FILE, entry->fd, RECORD_FILE) < 0 ||
			    fsync(entry->fd) < 0))
		result = -errno;
	return result < 0 ? bh_fail(err, -result, "write the record of %s", entry->name) : 0;
}

/* A pid and its start time mean nothing after a reboot, so each boot has a folder of its own. */
static char *run_folder_name(void)
{
	bh_auto(bh_buf_free) struct bh_buf id = { 0 };
	struct bh_err ignored; /* without /proc, nothing can run */

	bh_read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", BH_KIB, &id, &ignored);
	return bh_format("run-%.*s", (int)strcspn(bh_buf_text(&id), "\n"), bh_buf_text(&id));
}

/* spared may be NULL. */
static void remove_unnamed_files(const struct store_entry *entry, const char *spared)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(entry->fd, ".");
	struct bh_err ignored; /* the next save tries again */

	for (struct dirent *found; dir && (found = bh_next_entry(dir));)
		if (!bh_streq(found->d_name, RECORD_FILE) && !bh_streq(found->d_name, spared) &&
		    !names_file(entry->record, found->d_name))
			bh_remove_tree(entry->fd, found->d_name, &ignored);
}

int store_open_run_folder(const struct store_entry *entry)
{
	bh_auto(bh_freep) char *name = run_folder_name();
	int fd = openat(entry->fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

int store_make_run_folder(const struct store_entry *entry, struct bh_err *err)
{
	bh_auto(bh_freep) char *name = run_folder_name();

	remove_unnamed_files(entry, NULL);
	if (mkdirat(entry->fd, name, 0700) < 0)
		return bh_fail(err, errno, "make the run folder of %s", entry->name);
	return store_open_file(entry, name, O_RDONLY | O_DIRECTORY, err);
}

int store_save(struct store_entry *entry, struct bh_err *err)
{
	bh_auto(bh_freep) char *run_folder = run_folder_name();
	const char *file;

	for (size_t i = 0; (file = file_at(entry->record, i)); i++)
		if (sync_file(entry, file, err) < 0)
			return bh_err_result(err);
	if (write_record(entry, err) < 0)
		return bh_err_result(err);
	remove_unnamed_files(entry, run_folder);
	return 0;
}

void store_sweep(struct store_entry *entry)
{
	bh_auto(bh_freep) char *run_folder = run_folder_name();
	struct bh_err ignored;

	if (store_reload(entry, &ignored) == 0)
		remove_unnamed_files(entry, run_folder);
}

struct store_usage store_usage(const struct store_entry *entry)
{
	struct store_usage usage = { 0 };
	const char *file;
	struct stat found;

	for (size_t i = 0; (file = file_at(entry->record, i)); i++) {
		if (fstatat(entry->fd, file, &found, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		usage.total_bytes += (uint64_t)found.st_blocks * STAT_BLOCK_SIZE;
		if (found.st_nlink == 1)
			usage.own_bytes += (uint64_t)found.st_blocks * STAT_BLOCK_SIZE;
	}
	return usage;
}
