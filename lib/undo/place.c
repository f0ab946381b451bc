#include "undo/place.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/path.h"

const char *undo_root_of(const Undo__Run *record, const char *path)
{
	const char *root = NULL;

	for (size_t i = 0; i < record->n_excluded; i++)
		if (bh_path_within(path, record->excluded[i]))
			return NULL;
	for (size_t i = 0; i < record->n_roots; i++)
		if (bh_path_within(root ?: path, record->roots[i]))
			root = record->roots[i];
	return root;
}

static int open_without_symlinks(const char *path, int flags)
{
	struct open_how how = { .flags = flags | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
	int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));

	return fd < 0 ? -errno : fd;
}

struct undo_place undo_place_open(const char *path)
{
	const char *name = strrchr(path, '/') + 1;
	bh_auto(bh_freep) char *dir = bh_format("%.*s", (int)(name - path), path);

	return (struct undo_place){ open_without_symlinks(dir, O_PATH | O_DIRECTORY), name };
}

void undo_place_close(struct undo_place *place)
{
	bh_closep(&place->dir_fd);
}

int undo_open_file(const char *path, const struct journal_stamp *stamp, int flags)
{
	bh_auto(bh_closep) int fd = open_without_symlinks(path, O_PATH | O_NOFOLLOW);
	bh_auto(bh_freep) char *again = bh_format("/proc/self/fd/%d", fd);
	struct journal_stamp found;
	int result = fd < 0 ? fd : journal_stamp(fd, "", &found);

	if (result < 0 || !journal_same_file(&found, stamp))
		return result ?: -ESTALE;
	if (flags & O_PATH)
		return bh_take_fd(&fd);
	result = open(again, flags | O_CLOEXEC);
	return result < 0 ? -errno : result;
}

int undo_stamp(const char *path, struct journal_stamp *out)
{
	bh_auto(undo_place_close) struct undo_place place = undo_place_open(path);

	*out = (struct journal_stamp){ 0 };
	return place.dir_fd < 0 ? place.dir_fd : journal_stamp(place.dir_fd, place.name, out);
}
