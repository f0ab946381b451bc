/* Whole small files, by paths that we trust. For paths from an image or a guest, see path.h. */
#pragma once

#include <dirent.h>
#include <fcntl.h>

#include "base/buffer.h"
#include "base/err.h"

/* Appends what is left in fd to out. -EFBIG if that is more than max_size. */
int bh_read_fd(int fd, size_t max_size, struct bh_buf *out, struct bh_err *err);
int bh_read_file(int dir_fd, const char *path, size_t max_size, struct bh_buf *out,
		 struct bh_err *err);

/* Writes a value to a file of /proc, /sys or a cgroup, in one write. */
int bh_write_setting(int dir_fd, const char *path, const char *text, struct bh_err *err);

/* Gives path this content by a rename, so that a reader sees all of it or none. */
int bh_replace_file(int dir_fd, const char *path, const void *data, size_t size, mode_t mode,
		    struct bh_err *err);

/* The same for a file that must outlast a power cut: it is on disk when this returns. */
int bh_replace_file_synced(const char *path, const void *data, size_t size, mode_t mode,
			   struct bh_err *err);

/*
 * Returns path made absolute, from the working directory, or NULL with errno. The caller frees it.
 */
char *bh_absolute_path(const char *path);

/* Makes a directory and its parents, as mkdir -p does. */
int bh_make_dirs(const char *path, mode_t mode, struct bh_err *err);

/*
 * Removes a tree of any depth, as rm -rf does, following no symlink. A missing name is a success.
 */
int bh_remove_tree(int dir_fd, const char *name, struct bh_err *err);

/* Opens a directory, or returns NULL with errno. The last part of path may not be a symlink. */
DIR *bh_open_dir(int dir_fd, const char *path);

/* Returns the next entry other than "." and "..", or NULL. */
struct dirent *bh_next_entry(DIR *dir);

static inline void bh_close_dir(DIR *dir)
{
	if (dir)
		closedir(dir);
}
BH_DEFINE_AUTO(DIR *, bh_close_dir)
