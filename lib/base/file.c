#include "base/file.h"

#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"

/* Each level of a tree that is being removed takes a stack frame and a descriptor. */
#define REMOVAL_DEPTH_MAX 32

int bh_read_fd(int fd, size_t max_size, struct bh_buf *out, struct bh_err *err)
{
	for (size_t total = 0; total <= max_size;) {
		size_t chunk = bh_max(total, 4 * BH_KIB - 1);
		ssize_t got = bh_read_some(fd, bh_buf_reserve(out, chunk), chunk);

		if (got < 0)
			return bh_fail(err, (int)-got, "read");
		if (got == 0)
			return 0;
		bh_buf_commit(out, got);
		total += got;
	}
	return bh_refuse(err, EFBIG, "larger than the limit of %zu bytes", max_size);
}

int bh_read_file(int dir_fd, const char *path, size_t max_size, struct bh_buf *out,
		 struct bh_err *err)
{
	bh_auto(bh_closep) int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

	if (fd < 0)
		return bh_fail(err, errno, "open %s", path);
	if (bh_read_fd(fd, max_size, out, err) < 0)
		return bh_wrap(err, "%s", path);
	return 0;
}

int bh_write_setting(int dir_fd, const char *path, const char *text, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = openat(dir_fd, path, O_WRONLY | O_CLOEXEC);

	if (fd < 0)
		return bh_fail(err, errno, "open %s", path);
	if (TEMP_FAILURE_RETRY(write(fd, text, strlen(text))) < 0)
		return bh_fail(err, errno, "write \"%s\" to %s", text, path);
	return 0;
}

static int replace_file(int dir_fd, const char *path, const void *data, size_t size, mode_t mode,
			bool sync, struct bh_err *err)
{
	bh_auto(bh_freep) char *draft = bh_format("%s.%d.tmp", path, gettid());
	bh_auto(bh_closep) int fd = -1;
	int result;

	unlinkat(dir_fd, draft, 0); /* a killed process may have had this pid */
	fd = openat(dir_fd, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
	if (fd < 0)
		return bh_fail(err, errno, "create %s", path);
	result = bh_write_all(fd, data, size);
	if (result == 0 && ((sync && fsync(fd) < 0) || renameat(dir_fd, draft, dir_fd, path) < 0))
		result = -errno;
	if (result < 0) {
		unlinkat(dir_fd, draft, 0);
		return bh_fail(err, -result, "write %s", path);
	}
	return 0;
}

int bh_replace_file(int dir_fd, const char *path, const void *data, size_t size, mode_t mode,
		    struct bh_err *err)
{
	return replace_file(dir_fd, path, data, size, mode, false, err);
}

int bh_replace_file_synced(const char *path, const void *data, size_t size, mode_t mode,
			   struct bh_err *err)
{
	bh_auto(bh_freep) char *copy = bh_strdup(path);
	bh_auto(bh_closep) int folder_fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (folder_fd < 0)
		return bh_fail(err, errno, "open the folder of %s", path);
	if (replace_file(AT_FDCWD, path, data, size, mode, true, err) < 0)
		return bh_err_result(err);
	return fsync(folder_fd) < 0 ? bh_fail(err, errno, "sync the folder of %s", path) : 0;
}

char *bh_absolute_path(const char *path)
{
	bh_auto(bh_freep) char *cwd = NULL;

	if (path[0] == '/')
		return bh_strdup(path);
	cwd = getcwd(NULL, 0);
	return cwd ? bh_format("%s/%s", cwd, path) : NULL;
}

int bh_make_dirs(const char *path, mode_t mode, struct bh_err *err)
{
	bh_auto(bh_freep) char *parent = NULL;
	char *slash;

	if (mkdir(path, mode) == 0 || errno == EEXIST)
		return 0;
	if (errno != ENOENT)
		return bh_fail(err, errno, "mkdir %s", path);
	parent = bh_strdup(path);
	slash = strrchr(parent, '/');
	if (!slash || slash == parent)
		return bh_fail(err, ENOENT, "mkdir %s", path);
	*slash = '\0';
	if (bh_make_dirs(parent, mode, err) < 0)
		return bh_err_result(err);
	if (mkdir(path, mode) < 0 && errno != EEXIST)
		return bh_fail(err, errno, "mkdir %s", path);
	return 0;
}

struct removal {
	int top_fd;
	unsigned long moved; /* how many folders were moved to the top, which also names the next */
};

/* Moves a folder to the top of the tree, for a later pass to remove. */
static int move_to_top(struct removal *removal, int dir_fd, const char *name, struct bh_err *err)
{
	for (;;) {
		bh_auto(bh_freep) char *new_name = bh_format(".deep%lu", removal->moved++);

		if (renameat(dir_fd, name, removal->top_fd, new_name) == 0 || errno == ENOENT)
			return 0;
		if (errno != EEXIST && errno != ENOTEMPTY && errno != ENOTDIR)
			return bh_fail(err, errno, "remove %s", name);
	}
}

static int remove_entry(struct removal *removal, int dir_fd, const char *name, unsigned depth,
			struct bh_err *err)
{
	bh_auto(bh_close_dirp) DIR *dir = NULL;
	unsigned long moved_before;

	if (unlinkat(dir_fd, name, 0) == 0 || errno == ENOENT)
		return 0;
	if (errno != EISDIR)
		return bh_fail(err, errno, "remove %s", name);
	if (depth == REMOVAL_DEPTH_MAX)
		return move_to_top(removal, dir_fd, name, err);
	dir = bh_open_dir(dir_fd, name);
	if (!dir)
		return errno == ENOENT ? 0 : bh_fail(err, errno, "open %s", name);
	if (depth == 0)
		removal->top_fd = dirfd(dir);
	do {
		moved_before = removal->moved;
		rewinddir(dir);
		for (struct dirent *entry; (entry = bh_next_entry(dir));)
			if (remove_entry(removal, dirfd(dir), entry->d_name, depth + 1, err) < 0)
				return bh_wrap(err, "%s", name);
	} while (depth == 0 && removal->moved != moved_before);
	if (unlinkat(dir_fd, name, AT_REMOVEDIR) < 0 && errno != ENOENT)
		return bh_fail(err, errno, "remove %s", name);
	return 0;
}

int bh_remove_tree(int dir_fd, const char *name, struct bh_err *err)
{
	return remove_entry(&(struct removal){ .top_fd = -1 }, dir_fd, name, 0, err);
}

DIR *bh_open_dir(int dir_fd, const char *path)
{
	int fd = openat(dir_fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (!dir)
		bh_closep(&fd);
	return dir;
}

struct dirent *bh_next_entry(DIR *dir)
{
	struct dirent *entry;

	do
		entry = readdir(dir);
	while (entry && (bh_streq(entry->d_name, ".") || bh_streq(entry->d_name, "..")));
	return entry;
}
