#include "base/path.h"

#include <limits.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "base/alloc.h"

#define SYMLINKS_MAX 40 /* the kernel's own limit */
#define RACE_RETRIES_MAX 128

static int open_resolving(int root_fd, const char *path, int flags, uint64_t resolve)
{
	struct open_how how = { .flags = flags | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | resolve };

	/* EAGAIN: a mount or a rename, anywhere on the machine, raced with a "..". */
	for (int i = 0; i < RACE_RETRIES_MAX; i++) {
		int fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof(how));

		if (fd >= 0)
			return fd;
		if (errno != EAGAIN && errno != EINTR)
			break;
	}
	return -errno;
}

int bh_open_in_root(int root_fd, const char *path, int flags)
{
	return open_resolving(root_fd, path, flags, RESOLVE_NO_MAGICLINKS);
}

/* Returns the length of the target, 0 if path is missing or no symlink, or -errno. */
static ssize_t read_link(int root_fd, const char *path, char target[static PATH_MAX])
{
	bh_auto(bh_closep) int fd =
		open_resolving(root_fd, path, O_PATH | O_NOFOLLOW, RESOLVE_NO_SYMLINKS);
	ssize_t length;

	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	length = readlinkat(fd, "", target, PATH_MAX - 1);
	if (length < 0)
		return errno == ENOENT ? 0 : -errno;
	target[length] = '\0';
	return length;
}

static void drop_last_part(char *path)
{
	char *slash = strrchr(path, '/');

	if (slash)
		*slash = '\0';
}

int bh_resolve_in_root(int root_fd, const char *path, char **out, struct bh_err *err)
{
	bh_auto(bh_freep) char *pending = bh_strdup(path);
	char done[PATH_MAX] = "", target[PATH_MAX], *rest = pending, *part;
	int links = 0;

	while ((part = strsep(&rest, "/"))) {
		size_t used = strlen(done);
		ssize_t length;

		if (bh_streq(part, ".."))
			drop_last_part(done);
		if (bh_streq(part, "") || bh_streq(part, ".") || bh_streq(part, ".."))
			continue;
		if (used + 1 + strlen(part) >= sizeof(done))
			return bh_fail(err, ENAMETOOLONG, "resolve %s", path);
		done[used] = '/';
		memcpy(done + used + 1, part, strlen(part) + 1);

		length = read_link(root_fd, done, target);
		if (length == 0)
			continue;
		if (length < 0 || ++links > SYMLINKS_MAX)
			return bh_fail(err, length < 0 ? (int)-length : ELOOP, "resolve %s", path);
		done[target[0] == '/' ? 0 : used] = '\0';
		rest = bh_format("%s/%s", target, rest ?: "");
		free(pending);
		pending = rest;
	}
	*out = bh_strdup(done[0] ? done : "/");
	return 0;
}

/* Opens name in dir_fd, making it if it is missing. Returns a descriptor or -errno. */
static int make_part(int dir_fd, const char *name, mode_t type)
{
	int fd = open_resolving(dir_fd, name, O_PATH, RESOLVE_NO_SYMLINKS);

	if (fd != -ENOENT)
		return fd;
	if ((type == S_IFDIR ? mkdirat(dir_fd, name, 0755)
			     : mknodat(dir_fd, name, type | 0755, 0)) &&
	    errno != EEXIST)
		return -errno;
	return open_resolving(dir_fd, name, O_PATH, RESOLVE_NO_SYMLINKS);
}

int bh_make_in_root(int root_fd, const char *path, mode_t type, struct bh_err *err)
{
	bh_auto(bh_freep) char *resolved = NULL;
	int fd = bh_open_in_root(root_fd, path, O_PATH);
	char *rest, *part;

	if (fd != -ENOENT)
		return fd < 0 ? bh_fail(err, -fd, "open %s", path) : fd;
	if (bh_resolve_in_root(root_fd, path, &resolved, err) < 0)
		return bh_err_result(err);

	fd = bh_open_in_root(root_fd, "/", O_PATH);
	for (rest = resolved + 1; fd >= 0 && (part = strsep(&rest, "/")) && *part;) {
		bh_auto(bh_closep) int parent_fd = fd;

		fd = make_part(parent_fd, part, rest ? S_IFDIR : type);
	}
	return fd < 0 ? bh_fail(err, -fd, "create %s", path) : fd;
}

bool bh_path_within(const char *path, const char *dir)
{
	const char *rest = bh_skip_prefix(path, dir);

	return rest && (*rest == '\0' || *rest == '/' || bh_streq(dir, "/"));
}

char *bh_path_beneath(const char *path, const char *folder)
{
	bh_auto(bh_freep) char *real = path && path[0] == '/' ? realpath(path, NULL) : NULL;
	const char *rest;

	if (!real || !folder || !bh_path_within(real, folder))
		return NULL;
	rest = real + strlen(folder);
	return bh_strdup(rest + (*rest == '/'));
}

char *bh_path_relocate(const char *path, const char *from, const char *to)
{
	const char *rest = path + strlen(from);

	rest += *rest == '/';
	return bh_format("%s%s%s", to, *rest && !bh_streq(to, "/") ? "/" : "", rest);
}

char *bh_path_of_fd(int fd)
{
	bh_auto(bh_freep) char *link = bh_format("/proc/thread-self/fd/%d", fd);
	char path[PATH_MAX] = "", *mark;
	struct stat file;

	if (readlink(link, path, sizeof(path) - 1) < 0 || fstat(fd, &file) < 0)
		return NULL;
	mark = file.st_nlink == 0 ? strrchr(path, ' ') : NULL;
	if (bh_streq(mark, " (deleted)"))
		*mark = '\0';
	return bh_strdup(path);
}

void bh_unescape_mount_path(char *text)
{
	char *out = text;

	for (; *text; out++) {
		if (text[0] == '\\' && strspn(text + 1, "01234567") >= 3) {
			*out = (char)((text[1] - '0') << 6 | (text[2] - '0') << 3 |
				      (text[3] - '0'));
			text += 4;
		} else {
			*out = *text++;
		}
	}
	*out = '\0';
}
