#include "do/substitute.h"

#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/file.h"
#include "protocol/held.h"

#define DIR_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
/* A substitute that has this time of change was not written to since. */
#define UNTOUCHED_S 1

static int open_folder(const char *path, size_t length)
{
	bh_auto(bh_freep) char *folder = bh_format("%.*s/.", (int)length, path);
	struct open_how how = { DIR_FLAGS, .resolve = RESOLVE_NO_SYMLINKS };

	return (int)syscall(SYS_openat2, AT_FDCWD, folder, &how, sizeof(how));
}

/* Returns the name in a store of a relative path's first part. */
static char *stored_name(const char *path)
{
	return bh_format("%.*s%s", (int)strcspn(path, "/"), path,
			 strchr(path, '/') ? HELD_BENEATH : HELD_OWN);
}

static bool give_like(int fd, const struct stat *like)
{
	return geteuid() != 0 || fchown(fd, like->st_uid, like->st_gid) == 0;
}

/* A file that exists is left as it is. */
static bool add_file(int store_fd, const char *name, const void *data, size_t size,
		     const struct stat *like)
{
	const struct timespec times[] = { { UNTOUCHED_S }, { UNTOUCHED_S } };
	bh_auto(bh_closep) int fd = openat(store_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
					   like->st_mode & ACCESSPERMS);

	if (fd < 0)
		return errno == EEXIST;
	if (bh_write_all(fd, data, size) == 0 && give_like(fd, like) && futimens(fd, times) == 0)
		return true;
	unlinkat(store_fd, name, 0);
	return false;
}

static bool put_in(int dir_fd, const char *store, const char *rest, const struct bh_buf *content,
		   const struct stat *like)
{
	bh_auto(bh_freep) char *name = stored_name(rest);
	bool is_new = mkdirat(dir_fd, store, 0755) == 0;
	bh_auto(bh_closep) int store_fd = openat(dir_fd, store, DIR_FLAGS);

	if (store_fd < 0 || (is_new && !give_like(store_fd, like)) ||
	    (bh_streq(store, HELD_STORE) && !add_file(store_fd, HELD_IGNORE_FILE, HELD_IGNORE_TEXT,
						      strlen(HELD_IGNORE_TEXT), like)))
		return false;
	return strchr(rest, '/') ? put_in(store_fd, name, strchr(rest, '/') + 1, content, like)
				 : add_file(store_fd, name, content->data, content->size, like);
}

bool substitute_put(const char *path, size_t unprotected_length, const struct bh_buf *content)
{
	bh_auto(bh_closep) int dir_fd = open_folder(path, unprotected_length);
	struct stat real;

	substitute_remove(path); /* a kill may have left an older one */
	return dir_fd >= 0 && lstat(path, &real) == 0 &&
	       put_in(dir_fd, HELD_STORE, path + unprotected_length + 1, content, &real);
}

static bool has_entries(int store_fd)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(store_fd, ".");

	for (struct dirent *entry; dir && (entry = bh_next_entry(dir));)
		if (!bh_streq(entry->d_name, HELD_IGNORE_FILE))
			return true;
	return !dir;
}

/* Returns true if it has left the store empty, and removed that too. */
static bool remove_from(int dir_fd, const char *store, const char *rest)
{
	bh_auto(bh_freep) char *name = stored_name(rest);
	bh_auto(bh_closep) int store_fd = openat(dir_fd, store, DIR_FLAGS);
	struct stat found;

	if (store_fd < 0 || fstatat(store_fd, name, &found, AT_SYMLINK_NOFOLLOW) < 0)
		return false;
	if (strchr(rest, '/') ? !remove_from(store_fd, name, strchr(rest, '/') + 1)
			      : found.st_mtime != UNTOUCHED_S || unlinkat(store_fd, name, 0) < 0)
		return false;
	if (has_entries(store_fd))
		return false;
	unlinkat(store_fd, HELD_IGNORE_FILE, 0);
	return unlinkat(dir_fd, store, AT_REMOVEDIR) == 0;
}

void substitute_remove(const char *path)
{
	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		bh_auto(bh_closep) int dir_fd = open_folder(path, (size_t)(slash - path));

		remove_from(dir_fd, HELD_STORE, slash + 1);
	}
}
