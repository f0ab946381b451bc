#include "mounts/overmount.h"

#include <sys/mount.h>

#include "base/alloc.h"
#include "base/path.h"
#include "mounts/source.h"

#define EMPTY_FILE "/empty"

int overmount_set_read_only(int mount_fd, struct bh_err *err)
{
	struct mount_attr change = { .attr_set = MOUNT_ATTR_RDONLY };

	if (mount_setattr(mount_fd, "", AT_EMPTY_PATH, &change, sizeof(change)) < 0)
		return bh_fail(err, errno, "make a mount read-only");
	return 0;
}

int overmount_tmpfs(int target_fd, mode_t mode, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = source_empty_tmpfs(mode, err);

	if (fd < 0 || source_attach(fd, target_fd, "", err) < 0)
		return bh_err_result(err);
	return bh_take_fd(&fd);
}

static int overmount_empty_file(struct vm *vm, int target_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int made_fd = bh_make_in_root(vm_share_fd(vm), EMPTY_FILE, S_IFREG, err);
	bh_auto(bh_closep) int fd = -1;

	if (made_fd < 0)
		return made_fd;
	fd = source_clone(AT_FDCWD, EMPTY_FILE, false, MOUNT_ATTR_RDONLY, err);
	return fd < 0 ? fd : source_attach(fd, target_fd, "", err);
}

int overmount_empty(struct vm *vm, int target_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1;
	struct stat target;

	if (fstat(target_fd, &target) < 0)
		return bh_fail(err, errno, "stat the mount point");
	if (!S_ISDIR(target.st_mode))
		return overmount_empty_file(vm, target_fd, err);
	fd = overmount_tmpfs(target_fd, 0755, err);
	return fd < 0 ? fd : overmount_set_read_only(fd, err);
}

int overmount_read_only(int target_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = source_clone(target_fd, "", true, 0, err);

	if (fd < 0 || overmount_set_read_only(fd, err) < 0)
		return bh_err_result(err);
	return source_attach(fd, target_fd, "", err);
}

int overmount_open_visible(int root_fd, const char *path, uint64_t mount_id)
{
	bh_auto(bh_closep) int fd = bh_open_in_root(root_fd, path, O_PATH | O_NOFOLLOW);
	struct statx found;

	if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &found) < 0 ||
	    found.stx_mnt_id != mount_id)
		return -1;
	return bh_take_fd(&fd);
}

/*
 * Unmounts a mount and returns 1, since that may expose another. If a user namespace has locked the
 * mount in place, mounts an empty one over it and returns 0.
 */
static int hide(struct vm *vm, int root_fd, const char *point, uint64_t mount_id,
		struct bh_err *err)
{
	bh_auto(bh_closep) int fd = overmount_open_visible(root_fd, point, mount_id);
	bh_auto(bh_freep) char *path = bh_strdup(point);
	bh_auto(bh_closep) int parent_fd = -1;
	char *name = strrchr(path, '/');

	if (fd < 0)
		return 0;
	*name++ = '\0';
	parent_fd = bh_open_in_root(root_fd, *path ? path : "/", O_PATH);
	if (parent_fd >= 0 && fchdir(parent_fd) == 0 &&
	    !umount2(name, MNT_DETACH | UMOUNT_NOFOLLOW))
		return 1;
	return overmount_empty(vm, fd, err);
}

int overmount_hide_kernel_fs(struct vm *vm, int thread_fd, int root_fd, const char *root_path,
			     struct bh_mounts *mounts, struct bh_err *err)
{
	for (bool again = true; again;) {
		if (bh_mounts_read(thread_fd, mounts, err) < 0)
			return bh_err_result(err);
		again = false;
		for (size_t i = 0; i < mounts->count; i++) {
			const struct bh_mount *mount = &mounts->items[i];
			const char *path = bh_skip_prefix(mount->point, root_path);
			int result;

			if (!path || *path != '/' || !bh_is_kernel_fs_name(mount->type))
				continue;
			result = hide(vm, root_fd, path, mount->id, err);
			if (result < 0)
				return bh_wrap(err, "hide the host's kernel interfaces");
			again |= result;
		}
	}
	return 0;
}
