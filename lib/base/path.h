/*
 * Paths inside a tree that an image or a guest controls. Each resolves as if root_fd were "/":
 * no symlink or ".." leads out, even while the tree changes.
 */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "base/err.h"

/* Returns a close-on-exec descriptor, or -errno. */
int bh_open_in_root(int root_fd, const char *path, int flags);

/*
 * Spells out where path leads: absolute, with no symlink, "." or "..". Parts that do not exist
 * are kept, so a dangling symlink gives its target. The caller frees *out.
 */
int bh_resolve_in_root(int root_fd, const char *path, char **out, struct bh_err *err);

/*
 * Opens path as O_PATH and returns the descriptor. If it is missing, it is first made, with its
 * parents, as an empty S_IFDIR or S_IFREG.
 */
int bh_make_in_root(int root_fd, const char *path, mode_t type, struct bh_err *err);

/* Whether a file's mode lets everybody read it, and enter it if it is a folder. */
static inline bool bh_is_public(mode_t mode)
{
	return mode & S_IROTH && (!S_ISDIR(mode) || mode & S_IXOTH);
}

/* Whether a resolved path is dir or lies beneath it. */
bool bh_path_within(const char *path, const char *dir);

/*
 * Resolves a path of the host, and returns its part beneath a resolved folder. Returns NULL if it
 * lies elsewhere, or if either is NULL. The caller frees the result.
 */
char *bh_path_beneath(const char *path, const char *folder);

/* Rewrites a path that lies in the folder from, so that it lies in to. The caller frees it. */
char *bh_path_relocate(const char *path, const char *from, const char *to);

/* Returns the resolved path of an open file, or NULL with errno. The caller frees it. */
char *bh_path_of_fd(int fd);

/* Undoes the octal escapes of a path in mountinfo. */
void bh_unescape_mount_path(char *text);
