#include "review/files.h"

#include <limits.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "protocol/held.h"

void review_paths_add(struct review_paths *paths, const char *path)
{
	bh_strings_add(&paths->items, &paths->count, path);
}

bool review_paths_have(const struct review_paths *paths, const char *path)
{
	for (size_t i = 0; i < paths->count; i++)
		if (bh_streq(paths->items[i], path))
			return true;
	return false;
}

const char *review_paths_around(const struct review_paths *paths, const char *path)
{
	const char *found = NULL;

	for (size_t i = 0; i < paths->count; i++)
		if (bh_path_within(found ?: path, paths->items[i]))
			found = paths->items[i];
	return found;
}

static int compare_paths(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void review_paths_sort(struct review_paths *paths)
{
	size_t kept = 1;

	if (paths->count == 0)
		return;
	qsort(paths->items, paths->count, sizeof(char *), compare_paths);
	for (size_t i = 1; i < paths->count; i++) {
		char *item = bh_take(&paths->items[i]);

		if (bh_streq(item, paths->items[kept - 1]))
			free(item);
		else
			paths->items[kept++] = item;
	}
	paths->count = kept;
}

void review_paths_free(struct review_paths *paths)
{
	while (paths->count > 0)
		free(paths->items[--paths->count]);
	free(bh_take(&paths->items));
}

char *review_join(const char *folder, const char *name)
{
	if (name[0] == '/')
		return bh_strdup(name);
	return bh_format("%s/%s", bh_streq(folder, "/") ? "" : folder, name);
}

char *review_parent(const char *path)
{
	int size = (int)(review_name(path) - path) - 1;

	return bh_format("%.*s", bh_max(size, 1), path);
}

const char *review_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

bool review_ends_with(const char *text, const char *end)
{
	return strlen(text) >= strlen(end) && bh_streq(text + strlen(text) - strlen(end), end);
}

int review_open_file(const char *path, int flags)
{
	struct open_how how = { .flags = (unsigned)flags | O_CLOEXEC | O_NOFOLLOW,
				.resolve = RESOLVE_NO_SYMLINKS };
	long fd = syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));

	return fd < 0 ? -errno : (int)fd;
}

struct stat review_stat(const char *path)
{
	bh_auto(bh_closep) int fd = review_open_file(path, O_PATH);
	struct stat info;

	return fd >= 0 && fstat(fd, &info) == 0 ? info : (struct stat){ 0 };
}

mode_t review_mode(const char *folder, const char *name)
{
	bh_auto(bh_freep) char *path = review_join(folder, name);

	return review_stat(path).st_mode;
}

int review_list_folder(const char *path, struct review_paths *out)
{
	bh_auto(bh_closep) int fd = review_open_file(path, O_PATH | O_DIRECTORY);
	bh_auto(bh_close_dirp) DIR *dir = fd < 0 ? NULL : bh_open_dir(fd, ".");

	if (!dir)
		return fd < 0 ? fd : -errno;
	for (struct dirent *entry; (entry = bh_next_entry(dir));)
		review_paths_add(out, entry->d_name);
	review_paths_sort(out);
	return 0;
}

int review_read(const char *path, struct bh_buf *out, struct bh_err *err)
{
	mode_t mode = review_stat(path).st_mode;
	bh_auto(bh_closep) int fd =
		review_open_file(path, S_ISREG(mode) ? O_RDONLY | O_NONBLOCK : O_PATH);
	ssize_t size;

	if (fd < 0)
		return bh_fail(err, -fd, "open it");
	if (!S_ISLNK(mode))
		return S_ISREG(mode) ? bh_read_fd(fd, REVIEW_FILE_SIZE_MAX, out, err) : 0;
	size = readlinkat(fd, "", bh_buf_reserve(out, PATH_MAX), PATH_MAX);
	if (size < 0)
		return bh_fail(err, errno, "read the symlink");
	bh_buf_commit(out, size);
	return 0;
}

static bool same_files(const char *a, const char *b)
{
	bh_auto(bh_closep) int a_fd = review_open_file(a, O_RDONLY | O_NONBLOCK);
	bh_auto(bh_closep) int b_fd = review_open_file(b, O_RDONLY | O_NONBLOCK);
	char a_data[16 * BH_KIB], b_data[sizeof(a_data)];
	ssize_t size;

	do {
		size = bh_read_full(a_fd, a_data, sizeof(a_data));
		if (size < 0 || bh_read_full(b_fd, b_data, sizeof(b_data)) != size ||
		    memcmp(a_data, b_data, size) != 0)
			return false;
	} while (size > 0);
	return true;
}

static bool same_symlinks(const char *a, const char *b)
{
	bh_auto(bh_buf_free) struct bh_buf a_target = { 0 };
	bh_auto(bh_buf_free) struct bh_buf b_target = { 0 };
	struct bh_err err;

	return review_read(a, &a_target, &err) == 0 && review_read(b, &b_target, &err) == 0 &&
	       bh_streq(bh_buf_text(&a_target), bh_buf_text(&b_target));
}

static bool same_folders(const char *a, const char *b)
{
	bh_auto(review_paths_free) struct review_paths names = { 0 };
	bool same = review_list_folder(a, &names) == 0;

	for (size_t i = 0; same && i < names.count; i++) {
		bh_auto(bh_freep) char *in_a = review_join(a, names.items[i]);
		bh_auto(bh_freep) char *in_b = review_join(b, names.items[i]);

		same = bh_skip_prefix(names.items[i], HELD_PREFIX) || review_same(in_a, in_b);
	}
	return same;
}

bool review_same(const char *a, const char *b)
{
	struct stat a_info = review_stat(a), b_info = review_stat(b);

	if (S_ISDIR(a_info.st_mode) && S_ISDIR(b_info.st_mode))
		return same_folders(a, b);
	if (a_info.st_mode != b_info.st_mode || a_info.st_size != b_info.st_size)
		return false;
	return S_ISREG(a_info.st_mode) ? same_files(a, b)
				       : S_ISLNK(a_info.st_mode) && same_symlinks(a, b);
}

bool review_is_busy(const char *path)
{
	bh_auto(bh_closep) int fd = review_open_file(path, O_RDONLY | O_DIRECTORY);
	bh_auto(bh_freep) char *parent = review_parent(path);
	struct flock lock = { .l_type = F_WRLCK, .l_start = HELD_LOCK_OFFSET, .l_len = 1 };

	if (fd >= 0 && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK)
		return true;
	return !bh_streq(path, "/") && review_is_busy(parent);
}
