#include "journal/observe.h"

#include <fcntl.h>
#include <limits.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "journal/contents.h"

static char *path_of_fd(const struct journal *journal, int fd)
{
	return bh_format("%s%d", journal->host.fd_dir, fd);
}

/* Opens a file as O_PATH, which has no effect on it whatever its type. */
static int open_path(int dir_fd, const char *name)
{
	return *name ? openat(dir_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC) : -1;
}

static int encode_tail(const struct journal *journal, int dir_fd, const char *name, mode_t mode,
		       struct bh_buf *out)
{
	bh_auto(bh_closep) int opened = open_path(dir_fd, name);
	int fd = *name ? opened : dir_fd;
	bh_auto(bh_freep) char *path = path_of_fd(journal, fd);

	return journal_encode_tail(fd, path, mode, out);
}

static struct journal_file *add_original(struct journal *journal, int dir_fd, const char *name,
					 const struct journal_stamp *stamp)
{
	const struct journal_file_state state = { .before = *stamp, .after = *stamp };
	bh_auto(bh_buf_free) struct bh_buf tail = { 0 };

	if (encode_tail(journal, dir_fd, name, stamp->mode, &tail) < 0)
		journal_mark_incomplete(journal);
	return tail.size ? journal_add_file(journal, &state, &tail) : NULL;
}

struct journal_file *journal_add_new(struct journal *journal, const struct journal_stamp *stamp,
				     unsigned flags)
{
	const struct journal_file_state state = { JOURNAL_NEW | flags, *stamp, *stamp };

	return journal_add_file(journal, &state, &(struct bh_buf){ (uint8_t[]){ 0 }, 1 });
}

void journal_restamp(struct journal *journal, struct journal_file *file,
		     const struct journal_stamp *stamp)
{
	file->state.after = *stamp;
	if (stamp->nlink > 0)
		journal_index_file(journal, file);
	else
		journal_forget_file(journal, file);
	journal_update_file(journal, file);
}

/* Marks a file that is no longer as the run last left it. */
static void check_file(struct journal *journal, struct journal_file *file,
		       const struct journal_stamp *stamp)
{
	const struct journal_stamp *left = &file->state.after;

	if (file->changes > 0 || (journal_stamps_alike(left, stamp) &&
				  (S_ISDIR(stamp->mode) || left->ctime_ns == stamp->ctime_ns)))
		return;
	file->state.flags |= JOURNAL_MIXED;
	journal_restamp(journal, file, stamp);
}

static struct journal_path *add_path(struct journal *journal, const char *text,
				     const struct journal_file *file, unsigned flags)
{
	struct journal_path_state state = { flags, .after = file ? file->number : 0 };

	/* Only somebody else can have brought a file of the run's to a path that has no entry. */
	if (file && file->state.flags & JOURNAL_NEW)
		state.flags |= JOURNAL_MIXED;
	else
		state.before = state.after;
	return journal_add_path(journal, text, &state);
}

/* Marks a path that no longer holds the file that the run left there. */
static void check_path(struct journal *journal, struct journal_path *path,
		       struct journal_file *file, const struct journal_stamp *stamp)
{
	if (stamp->mode && !file)
		file = journal_add_new(journal, stamp, JOURNAL_MIXED);
	if (path->state.after != (file ? file->number : 0))
		path->state.flags |= JOURNAL_MIXED;
	path->state.after = file ? file->number : 0;
}

struct journal_path *journal_observe_path(struct journal *journal, const char *text, int dir_fd,
					  const char *name, unsigned flags)
{
	struct journal_path *path = journal_find_path(journal, text);
	struct journal_stamp stamp = { 0 };
	struct journal_path_state old;
	struct journal_file *file;
	int result = dir_fd < 0 ? 0 : journal_stamp(dir_fd, name, &stamp);

	if (result == -ENAMETOOLONG || strlen(strrchr(text, '/') + 1) > NAME_MAX)
		return NULL; /* the change will fail */
	if (result < 0 || strlen(text) >= PATH_MAX) {
		journal_mark_incomplete(journal);
		return NULL;
	}
	file = stamp.mode ? journal_find_file(journal, &stamp) : NULL;
	if (file)
		check_file(journal, file, &stamp);
	if (!path && stamp.mode && !file && !(file = add_original(journal, dir_fd, name, &stamp)))
		return NULL;
	if (file && file->state.flags & JOURNAL_MIXED && !S_ISDIR(stamp.mode))
		flags |= JOURNAL_MIXED;
	if (!path)
		return add_path(journal, text, file, flags);
	old = path->state;
	check_path(journal, path, file, &stamp);
	path->state.flags |= flags;
	if (memcmp(&old, &path->state, sizeof(old)) != 0)
		journal_update_path(journal, path);
	return path;
}

char *journal_locate(struct journal *journal, int fd)
{
	char *text = NULL;
	int result = journal->host.locate(journal->host.context, fd, &text);

	if (result < 0 && result != -ENOENT)
		journal_mark_incomplete(journal);
	return text;
}

struct journal_file *journal_observe_file(struct journal *journal, int fd)
{
	bh_auto(bh_freep) char *text = NULL;
	struct journal_stamp stamp;
	struct journal_path *path;
	struct journal_file *file;

	if (journal_stamp(fd, "", &stamp) < 0 || stamp.nlink == 0)
		return NULL;
	file = journal_find_file(journal, &stamp);
	if (file) {
		check_file(journal, file, &stamp);
		return file;
	}
	text = journal_locate(journal, fd);
	path = text ? journal_observe_path(journal, text, fd, "", 0) : NULL;
	return path ? journal_file(journal, path->state.after) : NULL;
}

/* Opens a file to read, if it is still the one that was observed. */
static int open_to_read(const struct journal *journal, const struct journal_file *file, int dir_fd,
			const char *name)
{
	bh_auto(bh_closep) int opened = open_path(dir_fd, name);
	bh_auto(bh_freep) char *path = path_of_fd(journal, *name ? opened : dir_fd);
	struct journal_stamp stamp;
	int fd;

	if (journal_stamp(*name ? opened : dir_fd, "", &stamp) < 0 ||
	    !journal_same_file(&stamp, &file->state.after))
		return -1;
	fd = openat(AT_FDCWD, path, O_RDONLY | O_NOATIME | O_CLOEXEC);
	return fd < 0 && errno == EPERM ? openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC) : fd;
}

void journal_preserve(struct journal *journal, struct journal_file *file, int dir_fd,
		      const char *name, bool installed)
{
	bh_auto(bh_closep) int fd = -1;

	if (!file || file->state.flags & JOURNAL_SETTLED || !S_ISREG(file->state.before.mode))
		return;
	if (!(file->state.flags & JOURNAL_APPENDED) ||
	    file->state.after.size < file->state.before.size)
		file->state.before.size = file->state.after.size; /* they differ if it is mixed */
	if (file->state.flags & JOURNAL_APPENDED)
		file->state.flags ^= JOURNAL_APPENDED | JOURNAL_WRITTEN;
	fd = open_to_read(journal, file, dir_fd, name);
	if (fd < 0)
		file->state.flags |= JOURNAL_UNSAVED;
	else
		journal_save_contents(journal, file, fd, installed);
	journal_update_file(journal, file);
}

bool journal_is_altered(const struct journal *journal, const struct journal_file *file, int fd,
			const struct journal_stamp *stamp)
{
	const struct journal_stamp *before = &file->state.before;
	bh_auto(bh_buf_free) struct bh_buf tail = { 0 };

	return !journal_stamps_alike(before, stamp) || before->uid != stamp->uid ||
	       before->gid != stamp->gid || encode_tail(journal, fd, "", stamp->mode, &tail) < 0 ||
	       bh_checksum(tail.data, tail.size) != file->tail_hash;
}
