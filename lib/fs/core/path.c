#include "fs/core/path.h"

#include <fcntl.h>
#include <limits.h>

#include "base/alloc.h"
#include "protocol/held.h"

/* A path is read this often, since a rename may come between reading and checking it. */
#define TRIES_MAX 3

static bool read_path(int fd, char out[static PATH_MAX])
{
	ssize_t size = readlinkat(AT_FDCWD, fs_fd_path(fd).text, out, PATH_MAX);

	if (size <= 0 || size == PATH_MAX)
		return false;
	out[size == 1 ? 0 : size] = '\0';
	return true;
}

/* Checks a path against its file's mount. In a detached mount, paths start from that mount. */
static bool leads_to_mount(const struct fs_core *core, const char *path, const struct statx *stat)
{
	const char *end = fs_is_mount_root(stat) ? strchr(path, '\0') : strrchr(path, '/');
	bh_auto(bh_freep) char *dir = bh_format(".%.*s", (int)((end ?: path) - path), path);
	struct statx found;

	return fs_stat(core->root_fd->fd, dir, &found) == 0 && found.stx_mnt_id == stat->stx_mnt_id;
}

char *fs_path_locate(const struct fs_core *core, int fd, const struct statx *stat)
{
	char root[PATH_MAX], path[PATH_MAX];

	for (int try = 0; try < TRIES_MAX; try++) {
		const char *inside = read_path(core->root_fd->fd, root) && read_path(fd, path)
					     ? bh_skip_prefix(path, root)
					     : NULL;

		if (inside && leads_to_mount(core, inside, stat))
			return bh_strdup(inside);
	}
	return NULL;
}

static bool cut_suffix(char *name, const char *suffix)
{
	char *found = strrchr(name, '.');

	if (!bh_streq(found, suffix))
		return false;
	*found = '\0';
	return true;
}

bool fs_path_unstore(char *path)
{
	char *end = strstr(path, "/" HELD_STORE "/");
	bh_auto(bh_freep) char *copy = end ? bh_strdup(end + 1) : NULL;
	bool in_store = false;

	for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
		if (bh_streq(name, HELD_STORE)) {
			in_store = true;
			continue;
		}
		if (in_store && !cut_suffix(name, HELD_BENEATH))
			in_store = !cut_suffix(name, HELD_NEW) && !cut_suffix(name, HELD_OWN);
		end = stpcpy(stpcpy(end, "/"), name);
	}
	return copy;
}
