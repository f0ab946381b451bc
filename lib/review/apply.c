/*
 * Accepting and dropping. A new version is copied, so that no link to it and no descriptor that a
 * sandbox kept leads to the host's file. The entry goes last, so a kill loses nothing.
 */
#include <limits.h>
#include <stdio.h>
#include <sys/sendfile.h>

#include "base/alloc.h"
#include "base/file.h"
#include "protocol/held.h"
#include "review/changes.h"
#include "undo/amend.h"

#define COPY_NAME HELD_PREFIX HELD_PARTIAL

static struct undo_amends *amends;

void review_keep_journal(const char *data_dir, const char *workspace)
{
	undo_amends_free(amends);
	amends = data_dir ? undo_amends_new(data_dir, workspace) : NULL;
}

void review_open_up(const char *folder, mode_t mode)
{
	bh_auto(bh_closep) int fd = review_open_file(folder, O_PATH | O_DIRECTORY);
	journal_scope(fd < 0 ? NULL : journal_alter(undo_amends_journal(amends), fd));

	chmod(folder, (mode & ALLPERMS) | S_IRWXU);
}

static int open_parent(const char *path)
{
	bh_auto(bh_freep) char *parent = review_parent(path);

	return review_open_file(parent, O_PATH | O_DIRECTORY);
}

static int remove_name(int dir_fd, const char *name, int flags)
{
	journal_scope(journal_remove(undo_amends_journal(amends), dir_fd, name));

	return unlinkat(dir_fd, name, flags) < 0 ? -errno : 0;
}

int review_remove(const char *path)
{
	bh_auto(bh_closep) int dir_fd = open_parent(path);

	if (dir_fd < 0)
		return dir_fd;
	return remove_name(dir_fd, review_name(path),
			   S_ISDIR(review_stat(path).st_mode) ? AT_REMOVEDIR : 0);
}

void review_remove_entry(const char *path)
{
	bh_auto(review_paths_free) struct review_paths names = { 0 };

	review_list_folder(path, &names);
	for (size_t i = 0; i < names.count; i++) {
		bh_auto(bh_freep) char *inner = review_join(path, names.items[i]);

		review_remove_entry(inner);
	}
	review_remove(path);
}

/* Under sudo, the file stays the user's. */
static int copy_owner(int dir_fd, const char *name, const struct stat *like)
{
	if (fchownat(dir_fd, name, like->st_uid, like->st_gid, AT_SYMLINK_NOFOLLOW) < 0 &&
	    errno != EPERM && errno != EINVAL)
		return -errno;
	return 0;
}

static int make_folder(int dir_fd, const char *name, const struct stat *like)
{
	journal_scope(journal_make(undo_amends_journal(amends), dir_fd, name));

	if (mkdirat(dir_fd, name, S_IRWXU) < 0 ||
	    fchmodat(dir_fd, name, (like->st_mode & (ACCESSPERMS | S_ISGID)) | S_IRWXU, 0) < 0)
		return -errno;
	return copy_owner(dir_fd, name, like);
}

/* Opens the folder above path, and first makes it like the one above source if it is missing. */
static int make_parent(const char *path, const char *source)
{
	bh_auto(bh_freep) char *parent = review_parent(path);
	bh_auto(bh_freep) char *model = review_parent(source);
	bh_auto(bh_closep) int above_fd = -1;
	int result = open_parent(path);
	struct stat like;

	if (result != -ENOENT)
		return result;
	if (bh_streq(review_name(model), HELD_STORE))
		*strrchr(model, '/') = '\0';
	like = review_stat(model);
	above_fd = make_parent(parent, model);
	result = above_fd < 0 ? above_fd : make_folder(above_fd, review_name(parent), &like);
	return result < 0 ? result : open_parent(path);
}

static int copy_file(const struct review_change *change, int dir_fd)
{
	bh_auto(bh_closep) int from_fd = review_open_file(change->source, O_RDONLY | O_NONBLOCK);
	bh_auto(bh_closep) int to_fd = -1;
	ssize_t sent;

	if (from_fd < 0)
		return from_fd;
	to_fd = openat(dir_fd, COPY_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (to_fd < 0)
		return -errno;
	while ((sent = sendfile(to_fd, from_fd, NULL, INT_MAX)) > 0)
		continue;
	/* A file that replaces another must not be empty after a power cut. */
	if (sent < 0 || fchmod(to_fd, change->new.st_mode &ACCESSPERMS) < 0 ||
	    futimens(to_fd, (struct timespec[]){ change->new.st_atim, change->new.st_mtim }) < 0 ||
	    (change->old.st_mode && fsync(to_fd) < 0))
		return -errno;
	return 0;
}

static int copy_symlink(const struct review_change *change, int dir_fd)
{
	bh_auto(bh_buf_free) struct bh_buf target = { 0 };
	struct bh_err err;

	if (review_read(change->source, &target, &err) < 0)
		return bh_err_result(&err);
	return symlinkat(bh_buf_text(&target), dir_fd, COPY_NAME) < 0 ? -errno : 0;
}

static int make_copy(const struct review_change *change, int dir_fd)
{
	journal_scope(journal_make(undo_amends_journal(amends), dir_fd, COPY_NAME));
	int result = S_ISREG(change->new.st_mode) ? copy_file(change, dir_fd)
						  : copy_symlink(change, dir_fd);

	return result < 0 ? result : copy_owner(dir_fd, COPY_NAME, &change->new);
}

static int move_name(int from_fd, const char *from, int to_fd, const char *to)
{
	journal_scope(journal_move(undo_amends_journal(amends), from_fd, from, to_fd, to, 0));

	return renameat(from_fd, from, to_fd, to) < 0 ? -errno : 0;
}

static bool is_still(const char *path, const struct stat *then)
{
	struct stat now = review_stat(path);

	if (S_ISDIR(then->st_mode)) /* it changes, or goes, as the changes in it are accepted */
		return S_ISDIR(now.st_mode) || !now.st_mode;
	return now.st_mode == then->st_mode && now.st_ino == then->st_ino &&
	       now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
	       now.st_mtim.tv_nsec == then->st_mtim.tv_nsec &&
	       (then->st_nlink > 1 || (now.st_ctim.tv_sec == then->st_ctim.tv_sec &&
				       now.st_ctim.tv_nsec == then->st_ctim.tv_nsec));
}

static bool source_is_still(const struct review_change *change)
{
	return change->new.st_mode ? is_still(change->source, &change->new)
				   : review_stat(change->source).st_mode != 0;
}

static int put_file(const struct review_change *change, int dir_fd)
{
	bh_auto(bh_closep) int store_fd = open_parent(change->entry);
	int result;

	if (store_fd < 0)
		return store_fd;
	remove_name(store_fd, COPY_NAME, 0);
	result = make_copy(change, store_fd);
	if (result == 0 && !source_is_still(change))
		result = -ESTALE;
	if (result == 0)
		result = move_name(store_fd, COPY_NAME, dir_fd, review_name(change->path));
	if (result < 0)
		remove_name(store_fd, COPY_NAME, 0);
	return result;
}

static int put(const struct review_change *change)
{
	bh_auto(bh_closep) int dir_fd = make_parent(change->path, change->source);
	mode_t old = review_stat(change->path).st_mode;
	int result = dir_fd;

	if (result >= 0 && old && S_ISDIR(old) != S_ISDIR(change->new.st_mode))
		result = review_remove(change->path);
	if (result < 0)
		return result;
	return S_ISDIR(change->new.st_mode)
		       ? make_folder(dir_fd, review_name(change->path), &change->new)
		       : put_file(change, dir_fd);
}

static int explain(int result, struct bh_err *err)
{
	switch (result) {
	case -ESTALE:
		return bh_refuse(err, ESTALE, "it has changed meanwhile: review it again");
	case -ENOTEMPTY:
		return bh_refuse(err, EEXIST,
				 "the host has a folder of that name, with files in it");
	case -ENOTDIR:
	case -ELOOP:
		return bh_refuse(err, EEXIST,
				 "a file on the host has the name of a folder above it");
	default:
		return result < 0 ? bh_fail(err, -result, "change the files") : 0;
	}
}

int review_accept(const struct review_change *change, struct bh_err *err)
{
	mode_t new = change->new.st_mode;
	int result;

	if (change->own && change->old.st_mode)
		return bh_refuse(err, EEXIST,
				 "the host's file was hidden from the sandbox, and is never "
				 "overwritten: move it away first, or drop the change");
	if (new && !S_ISREG(new) && !S_ISLNK(new) && !S_ISDIR(new))
		return bh_refuse(err, EINVAL, "it is a special file, which can only be dropped");
	if (!source_is_still(change) || !is_still(change->path, &change->old))
		return explain(-ESTALE, err);
	result = new ? put(change) : review_remove(change->path);
	/* A new folder stays whole until nothing in it waits, for a sandbox sees only that. */
	if (result == 0 && !S_ISDIR(new) && bh_streq(change->source, change->entry))
		result = review_remove(change->source);
	return explain(result, err);
}

int review_drop(const struct review_change *change, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_strdup(change->source);

	if (!review_stat(path).st_mode)
		return 0;
	if (!source_is_still(change))
		return explain(-ESTALE, err);
	review_remove_entry(path);
	if (review_stat(path).st_mode)
		return explain(review_remove(path), err);
	/* A folder that is left empty would be a change of its own. */
	do
		*strrchr(path, '/') = '\0';
	while (strlen(path) >= strlen(change->entry) && review_remove(path) == 0);
	return 0;
}

int review_withhold(const char *path, struct bh_err *err)
{
	bh_auto(bh_freep) char *folder = review_parent(path);
	bh_auto(bh_freep) char *entry =
		bh_format("%s/" HELD_STORE "/%s" HELD_NEW, folder, review_name(path));
	bh_auto(bh_freep) char *quoted = diff_quote(path);
	bh_auto(bh_closep) int dir_fd = open_parent(path);
	bh_auto(bh_closep) int store_fd = -1;
	struct stat like = review_stat(folder);
	int result;

	review_open_up(folder, like.st_mode);
	make_folder(dir_fd, HELD_STORE, &like);
	review_remove_entry(entry);
	store_fd = open_parent(entry);
	result = store_fd < 0 ? store_fd
			      : move_name(dir_fd, review_name(path), store_fd, review_name(entry));
	return result < 0
		       ? bh_fail(err, -result, "set aside %s, which is unsafe: remove it", quoted)
		       : 0;
}
