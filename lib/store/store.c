/* The folders of the store: their names, their locks, and the renames that add and remove them. */
#include "store/store.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "store/record.h"

#define DRAFTS "drafts"
#define DEFAULT_TAG ":latest"
#define SLASH_IN_FOLDER '+' /* which no name has */

static const struct {
	const char *noun, *folder, *punctuation;
	size_t length_max;
} kinds[] = {
	[STORE_IMAGE] = { "image", "images", "_.-:/@", STORE_NAME_MAX },
	[STORE_SANDBOX] = { "sandbox", "sandboxes", "_.-", STORE_SANDBOX_NAME_MAX },
	[STORE_BLANK] = { "empty disk", "blanks", "-", STORE_NAME_MAX },
};

int store_check_name(enum store_kind kind, const char *name, struct bh_err *err)
{
	bool valid = isalnum((unsigned char)name[0]) && strlen(name) <= kinds[kind].length_max;

	for (const char *c = name; valid && *c; c++)
		valid = isalnum((unsigned char)*c) || strchr(kinds[kind].punctuation, *c);
	if (valid)
		return 0;
	return bh_refuse(
		err, EINVAL,
		"\"%s\" is not a valid %s name: use up to %zu letters, digits and \"%s\", and start with a letter or digit",
		name, kinds[kind].noun, kinds[kind].length_max, kinds[kind].punctuation);
}

static void replace_all(char *text, char old, char new)
{
	while ((text = strchr(text, old)))
		*text++ = new;
}

/* An entry's folder, from the top of the store. */
static char *path_of(enum store_kind kind, const char *name)
{
	char *path = bh_format("%s/%s", kinds[kind].folder, name);

	replace_all(strchr(path, '/') + 1, '/', SLASH_IN_FOLDER);
	return path;
}

static bool is_at(const struct store *store, const char *path, int fd)
{
	struct stat named, held;

	return fstatat(store->fd, path, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
	       fstat(fd, &held) == 0 && named.st_ino == held.st_ino;
}

/*
 * Opens a folder and locks it as flock's operation says, if that is not 0. Returns a descriptor, or
 * -errno. The folder may be replaced or removed during the wait, so it is looked up again.
 */
static int lock_folder(const struct store *store, const char *path, int operation)
{
	for (;;) {
		bh_auto(bh_closep) int fd =
			openat(store->fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

		if (fd < 0 || (operation && TEMP_FAILURE_RETRY(flock(fd, operation)) < 0))
			return -errno;
		if (is_at(store, path, fd))
			return bh_take_fd(&fd);
	}
}

static int sync_folder(const struct store *store, const char *path, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = openat(store->fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || fsync(fd) < 0)
		return bh_fail(err, errno, "sync %s/%s", store->path, path);
	return 0;
}

/* A draft is locked for as long as its maker lives. */
static void sweep_drafts(const struct store *store)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(store->fd, DRAFTS);
	struct bh_err ignored;

	for (struct dirent *found; dir && (found = bh_next_entry(dir));) {
		bh_auto(bh_freep) char *path = bh_format(DRAFTS "/%s", found->d_name);
		bh_auto(bh_closep) int fd = lock_folder(store, path, LOCK_EX | LOCK_NB);

		if (fd >= 0)
			bh_remove_tree(store->fd, path, &ignored);
	}
}

/* The folders inside are the private ones, since the top may be a mount point that others made. */
static int make_private_folder(const struct store *store, const char *name, struct bh_err *err)
{
	struct stat found;

	if (mkdirat(store->fd, name, 0700) == 0)
		return sync_folder(store, ".", err);
	if (errno != EEXIST || fstatat(store->fd, name, &found, AT_SYMLINK_NOFOLLOW) < 0)
		return bh_fail(err, errno, "mkdir %s/%s", store->path, name);
	if (!S_ISDIR(found.st_mode) || found.st_uid != geteuid())
		return bh_refuse(
			err, EPERM,
			"%s/%s is not a folder of this user's: set \"data_dir\" to one that is",
			store->path, name);
	if ((found.st_mode & 077) && fchmodat(store->fd, name, 0700, 0) < 0)
		return bh_fail(err, errno, "make %s/%s private", store->path, name);
	return 0;
}

int store_open(const char *path, struct store **out, struct bh_err *err)
{
	bh_auto(store_closep) struct store *store = bh_new(struct store);
	struct stat top;

	*store = (struct store){ .path = bh_strdup(path), .fd = -1 };
	if (bh_make_dirs(path, 0700, err) < 0)
		return bh_wrap(err, "make the data folder, which the setting \"data_dir\" names");
	store->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (store->fd < 0 || fstat(store->fd, &top) < 0)
		return bh_fail(err, errno, "open the data folder %s", path);
	if ((top.st_mode & S_IWOTH) && !(top.st_mode & S_ISVTX))
		return bh_refuse(err, EPERM,
				 "anyone can change the data folder %s: chmod it to 700", path);
	if (make_private_folder(store, DRAFTS, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < bh_countof(kinds); i++)
		if (make_private_folder(store, kinds[i].folder, err) < 0)
			return bh_err_result(err);
	sweep_drafts(store);
	*out = bh_take(&store);
	return 0;
}

void store_close(struct store *store)
{
	if (!store)
		return;
	bh_closep(&store->fd);
	free(store->path);
	free(store);
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

int store_list(const struct store *store, enum store_kind kind, struct store_names *out,
	       struct bh_err *err)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(store->fd, kinds[kind].folder);

	if (!dir)
		return bh_fail(err, errno, "open %s/%s", store->path, kinds[kind].folder);
	for (struct dirent *found; (found = bh_next_entry(dir));) {
		replace_all(found->d_name, SLASH_IN_FOLDER, '/');
		if (store_check_name(kind, found->d_name, err) == 0)
			bh_strings_add(&out->names, &out->count, found->d_name);
	}
	if (out->count > 0)
		qsort(out->names, out->count, sizeof(char *), compare_names);
	return 0;
}

void store_names_free(struct store_names *list)
{
	while (list->count > 0)
		free(list->names[--list->count]);
	free(bh_take(&list->names));
}

static bool exists(const struct store *store, enum store_kind kind, const char *name)
{
	bh_auto(bh_freep) char *path = path_of(kind, name);

	return faccessat(store->fd, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* As in Docker, "a" and "a:latest" are one image. Returns the name that the store has it under. */
static char *stored_name(const struct store *store, enum store_kind kind, const char *name)
{
	const char *tag = strrchr(name, ':');
	bh_auto(bh_freep) char *other = bh_streq(tag, DEFAULT_TAG)
						? bh_format("%.*s", (int)(tag - name), name)
						: bh_format("%s" DEFAULT_TAG, name);

	if (kind == STORE_IMAGE && !exists(store, kind, name) && exists(store, kind, other))
		return bh_take(&other);
	return bh_strdup(name);
}

static struct store_entry *new_entry(const struct store *store, enum store_kind kind,
				     const char *name)
{
	struct store_entry *entry = bh_new(struct store_entry);

	*entry = (struct store_entry){ store, kind, stored_name(store, kind, name), .fd = -1 };
	return entry;
}

void store_entry_free(struct store_entry *entry)
{
	struct bh_err ignored; /* a later sweep tries again */

	if (!entry)
		return;
	if (entry->draft)
		bh_remove_tree(entry->store->fd, entry->draft, &ignored);
	bh_closep(&entry->fd);
	bh_message_free(entry->record);
	free(entry->draft);
	free(entry->name);
	free(entry);
}

static int open_entry(struct store_entry *entry, const char *path, enum store_lock lock,
		      struct bh_err *err)
{
	static const int operations[] = { [STORE_SHARED] = LOCK_SH, [STORE_EXCLUSIVE] = LOCK_EX };
	const char *noun = kinds[entry->kind].noun;

	if (store_check_name(entry->kind, entry->name, err) < 0)
		return bh_err_result(err);
	entry->fd = lock_folder(entry->store, path, operations[lock]);
	if (entry->fd == -ENOENT)
		return bh_refuse(err, ENOENT, "there is no %s \"%s\": see bulkhead %s list", noun,
				 entry->name, noun);
	return entry->fd < 0 ? bh_fail(err, -entry->fd, "open %s/%s", entry->store->path, path) : 0;
}

int store_get(const struct store *store, enum store_kind kind, const char *name,
	      enum store_lock lock, struct store_entry **out, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *entry = new_entry(store, kind, name);
	bh_auto(bh_freep) char *path = path_of(kind, entry->name);

	for (;;) {
		if (open_entry(entry, path, lock, err) < 0)
			return bh_err_result(err);
		if (store_record_load(entry->fd, &entry->record, err) == 0)
			break;
		if (is_at(store, path, entry->fd))
			return bh_refuse(err, EBADMSG, "the %s \"%s\" cannot be read: %s",
					 kinds[kind].noun, name, err->text);
		bh_closep(&entry->fd); /* we took no lock, and it went */
	}
	*out = bh_take(&entry);
	return 0;
}

static char *new_draft_path(void)
{
	bh_auto(bh_freep) char *name = store_new_file_name("draft");

	return bh_format(DRAFTS "/%s", name);
}

int store_draft(const struct store *store, enum store_kind kind, const char *name,
		struct store_entry **out, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *entry = new_entry(store, kind, name);

	if (store_check_name(kind, name, err) < 0)
		return bh_err_result(err);
	entry->draft = new_draft_path();
	do { /* until it is locked, a sweep may take it */
		if (mkdirat(store->fd, entry->draft, 0700) < 0)
			return bh_fail(err, errno, "mkdir %s/%s", store->path, entry->draft);
		entry->fd = lock_folder(store, entry->draft, LOCK_EX);
	} while (entry->fd == -ENOENT);
	if (entry->fd < 0)
		return bh_fail(err, -entry->fd, "lock %s/%s", store->path, entry->draft);
	entry->record = store_record_new();
	*out = bh_take(&entry);
	return 0;
}

/* Returns 0 or -errno. What had the name is then at the draft's path, and *old_fd locks it. */
static int take_name(const struct store_entry *draft, const char *path, bool replace, int *old_fd)
{
	const int top_fd = draft->store->fd;

	while (renameat2(top_fd, draft->draft, top_fd, path, RENAME_NOREPLACE) < 0) {
		if (errno != EEXIST || !replace)
			return -errno;
		*old_fd = lock_folder(draft->store, path, LOCK_EX);
		if (*old_fd == -ENOENT)
			continue;
		if (*old_fd < 0)
			return *old_fd;
		return renameat2(top_fd, draft->draft, top_fd, path, RENAME_EXCHANGE) < 0 ? -errno
											  : 0;
	}
	return 0;
}

int store_commit(struct store_entry *draft, bool replace, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = path_of(draft->kind, draft->name);
	bh_auto(bh_freep) char *old_path = NULL;
	bh_auto(bh_closep) int old_fd = -1;
	int result;

	if (store_save(draft, err) < 0)
		return bh_err_result(err);
	result = take_name(draft, path, replace, &old_fd);
	if (result == -EEXIST)
		return bh_refuse(err, EEXIST,
				 "the %s \"%s\" exists: remove it, or use another name",
				 kinds[draft->kind].noun, draft->name);
	if (result < 0)
		return bh_fail(err, -result, "rename a draft to %s/%s", draft->store->path, path);
	old_path = bh_take(&draft->draft);
	if (sync_folder(draft->store, kinds[draft->kind].folder, err) < 0)
		return bh_err_result(err);
	return old_fd < 0 ? 0 : bh_remove_tree(draft->store->fd, old_path, err);
}

/* It becomes a draft first, so that it never has its name and only some of its files. */
int store_remove_locked(struct store_entry *entry, struct bh_err *err)
{
	const struct store *store = entry->store;
	bh_auto(bh_freep) char *path = path_of(entry->kind, entry->name);
	bh_auto(bh_freep) char *draft = new_draft_path();

	if (renameat(store->fd, path, store->fd, draft) < 0)
		return bh_fail(err, errno, "remove %s/%s", store->path, path);
	if (sync_folder(store, kinds[entry->kind].folder, err) < 0)
		return bh_err_result(err);
	return bh_remove_tree(store->fd, draft, err);
}

int store_lock(const struct store *store, enum store_kind kind, const char *name,
	       struct store_entry **out, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *entry = new_entry(store, kind, name);
	bh_auto(bh_freep) char *path = path_of(kind, entry->name);

	if (open_entry(entry, path, STORE_EXCLUSIVE, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&entry);
	return 0;
}

int store_remove(const struct store *store, enum store_kind kind, const char *name,
		 struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *entry = NULL;

	return store_lock(store, kind, name, &entry, err) ?: store_remove_locked(entry, err);
}
