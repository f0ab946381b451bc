#include "agent/mounts/copy.h"

#include <limits.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/file.h"

#define OPEN_FLAGS (O_NOFOLLOW | O_CLOEXEC)

static int copy_file(int from_fd, int to_fd, const char *name, struct bh_err *err)
{
	bh_auto(bh_closep) int in = openat(from_fd, name, O_RDONLY | OPEN_FLAGS);
	bh_auto(bh_closep) int out =
		in < 0 ? -1 : openat(to_fd, name, O_WRONLY | O_CREAT | OPEN_FLAGS, 0600);
	ssize_t size = -1;

	while (out >= 0 && (size = sendfile(out, in, NULL, BH_GIB)) > 0)
		continue;
	return size < 0 ? bh_fail(err, errno, "copy %s", name) : 0;
}

static int copy_link(int from_fd, int to_fd, const char *name, struct bh_err *err)
{
	char target[PATH_MAX] = "";

	if (readlinkat(from_fd, name, target, sizeof(target) - 1) < 0 ||
	    symlinkat(target, to_fd, name) < 0)
		return bh_fail(err, errno, "copy %s", name);
	return 0;
}

static int copy_dir(int from_fd, int to_fd, const char *name, struct bh_err *err)
{
	bh_auto(bh_closep) int in = openat(from_fd, name, O_PATH | OPEN_FLAGS);
	bh_auto(bh_closep) int out = -1;

	if (in >= 0 && mkdirat(to_fd, name, 0700) == 0)
		out = openat(to_fd, name, O_PATH | OPEN_FLAGS);
	if (out < 0)
		return bh_fail(err, errno, "copy %s", name);
	return copy_tree(in, out, err) < 0 ? bh_wrap(err, "in %s", name) : 0;
}

static int copy_content(int from_fd, int to_fd, const char *name, const struct stat *status,
			struct bh_err *err)
{
	if (S_ISREG(status->st_mode))
		return copy_file(from_fd, to_fd, name, err);
	if (S_ISLNK(status->st_mode))
		return copy_link(from_fd, to_fd, name, err);
	if (S_ISDIR(status->st_mode))
		return copy_dir(from_fd, to_fd, name, err);
	if (mknodat(to_fd, name, status->st_mode, status->st_rdev) < 0)
		return bh_fail(err, errno, "copy %s", name);
	return 0;
}

static int copy_entry(int from_fd, int to_fd, const char *name, struct bh_err *err)
{
	struct stat status;

	if (fstatat(from_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return bh_fail(err, errno, "stat %s", name);
	if (copy_content(from_fd, to_fd, name, &status, err) < 0)
		return bh_err_result(err);
	/* The mode comes after the owner, whose change clears set-id bits. */
	if (fchownat(to_fd, name, status.st_uid, status.st_gid, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (!S_ISLNK(status.st_mode) && fchmodat(to_fd, name, status.st_mode & ALLPERMS, 0) < 0) ||
	    utimensat(to_fd, name, (struct timespec[]){ status.st_atim, status.st_mtim },
		      AT_SYMLINK_NOFOLLOW) < 0)
		return bh_fail(err, errno, "copy the attributes of %s", name);
	return 0;
}

int copy_tree(int from_fd, int to_fd, struct bh_err *err)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(from_fd, ".");
	struct dirent *entry;

	if (!dir)
		return bh_fail(err, errno, "list the directory");
	while ((entry = bh_next_entry(dir)))
		if (copy_entry(from_fd, to_fd, entry->d_name, err) < 0)
			return bh_err_result(err);
	return 0;
}
