#include "undo/restore.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/checksum.h"
#include "base/file_io.h"
#include "journal/contents.h"

bool undo_can_rebuild(const struct journal_file *file)
{
	const mode_t mode = file->state.before.mode;

	if (S_ISREG(mode))
		return file->state.flags & JOURNAL_SAVED;
	return S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode) || S_ISSOCK(mode);
}

static int write_piece(void *fd, const void *data, size_t size, uint64_t offset, struct bh_err *err)
{
	return bh_write_at(*(int *)fd, data, size, offset, err);
}

static int fill(const struct journal *journal, const struct journal_file *file, int fd,
		struct bh_err *err)
{
	if (journal_read_contents(journal, file, write_piece, &fd, err) < 0)
		return bh_err_result(err);
	if (ftruncate(fd, (off_t)file->state.before.size) < 0)
		return bh_fail(err, errno, "set its size");
	return 0;
}

int undo_rebuild(const struct journal *journal, const struct journal_file *file,
		 const struct undo_place *place, struct bh_err *err)
{
	const mode_t type = file->state.before.mode & S_IFMT;
	bh_auto(bh_closep) int fd = -1;
	int result;

	if (type == S_IFREG)
		result = fd = openat(place->dir_fd, place->name,
				     O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	else if (type == S_IFLNK)
		result = symlinkat(undo_former_target(file), place->dir_fd, place->name);
	else
		result = mknodat(place->dir_fd, place->name,
				 (type == S_IFIFO ? S_IFIFO : S_IFSOCK) | 0600, 0);
	if (result < 0)
		return bh_fail(err, errno, "make it");
	return type == S_IFREG ? fill(journal, file, fd, err) : 0;
}

int undo_restore_contents(const struct journal *journal, const struct journal_file *file,
			  const char *path, const struct journal_stamp *now, struct bh_err *err)
{
	const int flags = file->state.flags & JOURNAL_SAVED ? O_TRUNC : 0;
	bh_auto(bh_closep) int fd = undo_open_file(path, now, O_WRONLY | flags);

	return fd < 0 ? bh_fail(err, -fd, "open it") : fill(journal, file, fd, err);
}

static struct bh_reader xattrs_of(struct bh_reader tail)
{
	bh_read_string(&tail);
	return tail;
}

static int restore_xattrs(const struct journal_file *file, int fd, const char *fd_path,
			  struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf tail = { 0 };
	int result = journal_encode_tail(fd, fd_path, file->state.before.mode, &tail);
	struct bh_reader present = xattrs_of((struct bh_reader){ tail.data, tail.size });
	struct bh_reader former = xattrs_of(file->tail);
	struct journal_xattr xattr;

	if (result < 0)
		return bh_fail(err, -result, "read its extended attributes");
	if (bh_checksum(tail.data, tail.size) == file->tail_hash)
		return 0;
	while (journal_next_xattr(&present, &xattr))
		if (removexattr(fd_path, xattr.name) < 0)
			return bh_fail(err, errno, "remove an extended attribute");
	while (journal_next_xattr(&former, &xattr))
		if (journal_keeps_xattr(xattr.name) &&
		    setxattr(fd_path, xattr.name, xattr.value, xattr.size, 0) < 0)
			return bh_fail(err, errno, "set an extended attribute");
	return 0;
}

/* Only root can give a file away. Returns the permissions that it may then have. */
static mode_t restore_owner(const struct journal_stamp *before, int fd,
			    const struct journal_stamp *now)
{
	if ((before->uid == now->uid && before->gid == now->gid) ||
	    fchownat(fd, "", before->uid, before->gid, AT_EMPTY_PATH) == 0 || S_ISDIR(before->mode))
		return before->mode & ALLPERMS;
	return before->mode & ALLPERMS & ~(mode_t)(S_ISUID | S_ISGID);
}

int undo_restore_attributes(const struct journal_file *file, const char *path,
			    const struct journal_stamp *now, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = undo_open_file(path, now, O_PATH);
	bh_auto(bh_freep) char *fd_path = bh_format("/proc/self/fd/%d", fd);
	struct stat current;
	mode_t mode;
	int result;

	if (fd < 0)
		return bh_fail(err, -fd, "open it");
	mode = restore_owner(&file->state.before, fd, now);
	if (S_ISLNK(now->mode))
		return 0;
	result = restore_xattrs(file, fd, fd_path, err);
	if (fstat(fd, &current) < 0 ||
	    ((current.st_mode & ALLPERMS) != mode && chmod(fd_path, mode) < 0))
		return bh_fail(err, errno, "set its permissions");
	return result;
}

void undo_restore_time(const struct journal_file *file, const char *path)
{
	const struct journal_stamp *before = &file->state.before;
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT },
					  { before->mtime_s, before->mtime_ns } };
	bh_auto(undo_place_close) struct undo_place place = undo_place_open(path);

	if (place.dir_fd >= 0)
		utimensat(place.dir_fd, place.name, times, AT_SYMLINK_NOFOLLOW);
}

static int ignore_piece(void *unused, const void *data, size_t size, uint64_t offset,
			struct bh_err *err)
{
	return 0;
}

bool undo_contents_are_sound(const struct journal *journal, const struct journal_file *file)
{
	struct bh_err ignored;

	return journal_read_contents(journal, file, ignore_piece, NULL, &ignored) == 0;
}

struct comparison {
	int fd;
	uint64_t size, reached;
};

/* Checks that the file has no data from where the comparison has reached up to end. */
static bool is_hole(const struct comparison *comparison, uint64_t end)
{
	off_t data;

	if (comparison->reached == end)
		return true;
	data = lseek(comparison->fd, (off_t)comparison->reached, SEEK_DATA);
	return data < 0 ? errno == ENXIO : (uint64_t)data >= end;
}

static int compare_piece(void *context, const void *data, size_t size, uint64_t offset,
			 struct bh_err *err)
{
	bh_auto(bh_freep) void *present = bh_realloc(NULL, 1, size);
	struct comparison *comparison = context;

	if (offset >= comparison->size)
		return 0;
	size = bh_min(size, comparison->size - offset);
	if (!is_hole(comparison, offset) ||
	    bh_read_at(comparison->fd, present, size, offset, err) < 0 ||
	    memcmp(present, data, size) != 0)
		return bh_refuse(err, EINVAL, "they differ");
	comparison->reached = offset + size;
	return 0;
}

/* Tells whether all that a file holds is the start of its saved contents. */
static bool has_saved_contents(const struct journal *journal, const struct journal_file *file,
			       const char *path, const struct journal_stamp *now)
{
	bh_auto(bh_closep) int fd = undo_open_file(path, now, O_RDONLY);
	struct comparison comparison = { fd, now->size };
	struct bh_err ignored;

	return fd >= 0 &&
	       journal_read_contents(journal, file, compare_piece, &comparison, &ignored) == 0 &&
	       is_hole(&comparison, now->size);
}

bool undo_is_partly_restored(const struct journal *journal, const struct journal_file *file,
			     const char *path, const struct journal_stamp *now)
{
	if (file->state.flags & JOURNAL_APPENDED)
		return now->size == file->state.before.size;
	return file->state.flags & JOURNAL_SAVED && S_ISREG(now->mode) &&
	       now->size <= file->state.before.size && has_saved_contents(journal, file, path, now);
}

static bool has_former_target(const struct journal_file *file, const char *path)
{
	bh_auto(undo_place_close) struct undo_place place = undo_place_open(path);
	char target[PATH_MAX] = "";

	return place.dir_fd >= 0 &&
	       readlinkat(place.dir_fd, place.name, target, sizeof(target) - 1) > 0 &&
	       bh_streq(target, undo_former_target(file));
}

bool undo_is_as_before(const struct journal *journal, const struct journal_file *file,
		       const char *path, const struct journal_stamp *now)
{
	if (!file || file->state.before.mode != now->mode)
		return !file && !now->mode;
	if (S_ISLNK(now->mode))
		return has_former_target(file, path);
	if (!S_ISREG(now->mode))
		return true;
	if (file->state.flags & JOURNAL_SAVED)
		return file->state.before.size == now->size &&
		       has_saved_contents(journal, file, path, now);
	return !(file->state.flags & JOURNAL_WRITTEN) &&
	       journal_same_file(&file->state.after, now) &&
	       journal_stamps_alike(&file->state.before, now);
}
