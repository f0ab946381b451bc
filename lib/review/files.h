/*
 * Paths and files in folders that a sandbox can write. Every path is absolute and has no symlink in
 * it. One that has is treated as missing.
 */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/err.h"

/* Larger files are not shown or judged. */
#define REVIEW_FILE_SIZE_MAX (16 * BH_MIB)

/* Starts as { 0 }. */
struct review_paths {
	char **items;
	size_t count;
};

void review_paths_add(struct review_paths *paths, const char *path);
bool review_paths_have(const struct review_paths *paths, const char *path);

/* Returns the outermost of the paths that is path or lies above it, or NULL. */
const char *review_paths_around(const struct review_paths *paths, const char *path);

/* Sorts them, and drops repeats. */
void review_paths_sort(struct review_paths *paths);

/* Suits bh_auto. */
void review_paths_free(struct review_paths *paths);

/* The caller frees the results of these two. An absolute name replaces the folder. */
char *review_join(const char *folder, const char *name);
char *review_parent(const char *path);

const char *review_name(const char *path);
bool review_ends_with(const char *text, const char *end);

/* Returns a descriptor, or -errno. */
int review_open_file(const char *path, int flags);

/* Returns what lstat would, or zeroes. */
struct stat review_stat(const char *path);

/* Returns the mode of a folder's entry, or 0. */
mode_t review_mode(const char *folder, const char *name);

/* Lists the names in a folder, sorted. Returns 0 or -errno. */
int review_list_folder(const char *path, struct review_paths *out);

/* Appends a regular file's content or a symlink's target. Other files have none. */
int review_read(const char *path, struct bh_buf *out, struct bh_err *err);

/* Whether b has the type, permissions and content of a, or as a folder has all that a has. */
bool review_same(const char *a, const char *b);

/* Whether a sandbox that is running may add changes at a path. */
bool review_is_busy(const char *path);
