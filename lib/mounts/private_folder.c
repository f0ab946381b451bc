#include "mounts/private_folder.h"

#include "base/alloc.h"
#include "base/path.h"
#include "mounts/overmount.h"

int private_folder_find(const char *path, int thread_fd, struct private_folder *out,
			struct bh_err *err)
{
	bh_auto(bh_freep) char *real = path ? realpath(path, NULL) : NULL;
	bh_auto(bh_mounts_free) struct bh_mounts mounts = { 0 };
	const struct bh_mount *mount;
	struct stat found;

	if (!real || stat(real, &found) < 0)
		return 0;
	if (bh_mounts_read(thread_fd, &mounts, err) < 0)
		return bh_err_result(err);
	mount = bh_mounts_find(&mounts, real);
	if (!mount)
		return bh_refuse(err, EIO, "%s lies in no mount", real);
	out->device = bh_strdup(mount->device);
	out->path = bh_path_relocate(real, mount->point, mount->root);
	out->inode = found.st_ino;
	return 0;
}

/* Opens the folder, or the part of it, that a mount at point shows. Negative if it shows none. */
static int open_shown(const struct private_folder *folder, int root_fd,
		      const struct bh_mount *mount, const char *point)
{
	bh_auto(bh_freep) char *path = NULL;
	bh_auto(bh_closep) int fd = -1;
	struct stat found;

	if (bh_path_within(mount->root, folder->path)) {
		fd = overmount_open_visible(root_fd, point, mount->id);
	} else if (bh_path_within(folder->path, mount->root)) {
		path = bh_path_relocate(folder->path, mount->root, point);
		fd = bh_open_in_root(root_fd, path, O_PATH | O_NOFOLLOW);
	}
	if (fd < 0 || fstat(fd, &found) < 0 || !S_ISDIR(found.st_mode) ||
	    (path && found.st_ino != folder->inode))
		return -1;
	return bh_take_fd(&fd);
}

int private_folder_hide(const struct private_folder *folder, struct vm *vm, int root_fd,
			const char *root_path, const struct bh_mounts *mounts, struct bh_err *err)
{
	for (const struct bh_mount *m = mounts->items; m < mounts->items + mounts->count; m++) {
		bh_auto(bh_freep) char *point = NULL;
		bh_auto(bh_closep) int fd = -1;

		if (!bh_streq(m->device, folder->device) || !bh_path_within(m->point, root_path))
			continue;
		point = bh_path_relocate(m->point, root_path, "/");
		fd = open_shown(folder, root_fd, m, point);
		if (fd >= 0 && overmount_empty(vm, fd, err) < 0)
			return bh_wrap(err, "hide bulkhead's data folder");
	}
	return 0;
}

void private_folder_free(struct private_folder *folder)
{
	free(bh_take(&folder->device));
	free(bh_take(&folder->path));
}
