#include "sandbox/cover.h"

#include <sys/mount.h>

#include "base/file.h"
#include "base/path.h"
#include "sandbox/source.h"

#define MOUNTINFO_SIZE_MAX (64 * BH_MIB)
#define EMPTY_FILE "/empty"

int cover_make_read_only(int mount_fd, struct bh_err *err)
{
	struct mount_attr change = { .attr_set = MOUNT_ATTR_RDONLY };

	if (mount_setattr(mount_fd, "", AT_EMPTY_PATH, &change, sizeof(change)) < 0)
		return bh_fail(err, errno, "make a mount read-only");
	return 0;
}

int cover_folder(int target_fd, mode_t mode, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = source_empty_tmpfs(mode, err);

	if (fd < 0 || source_attach(fd, target_fd, "", err) < 0)
		return bh_err_result(err);
	return bh_take_fd(&fd);
}

static int cover_file(struct vm *vm, int target_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int made_fd = bh_make_in_root(vm_share_fd(vm), EMPTY_FILE, S_IFREG, err);
	bh_auto(bh_closep) int fd = -1;

	if (made_fd < 0)
		return made_fd;
	fd = source_clone(AT_FDCWD, EMPTY_FILE, false, MOUNT_ATTR_RDONLY, err);
	return fd < 0 ? fd : source_attach(fd, target_fd, "", err);
}

int cover_for_good(struct vm *vm, int target_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1;
	struct stat target;

	if (fstat(target_fd, &target) < 0)
		return bh_fail(err, errno, "stat the mount point");
	if (!S_ISDIR(target.st_mode))
		return cover_file(vm, target_fd, err);
	fd = cover_folder(target_fd, 0755, err);
	return fd < 0 ? fd : cover_make_read_only(fd, err);
}

int cover_with_itself(int target_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = source_clone(target_fd, "", true, 0, err);

	if (fd < 0 || cover_make_read_only(fd, err) < 0)
		return bh_err_result(err);
	return source_attach(fd, target_fd, "", err);
}

/*
 * Takes a mount away, and returns 1 since that may lay another bare. Or covers it, where a user
 * namespace has locked it in place.
 */
static int hide(struct vm *vm, int root_fd, char *path, uint64_t mount_id, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = bh_open_in_root(root_fd, path, O_PATH | O_NOFOLLOW);
	bh_auto(bh_closep) int parent_fd = -1;
	char *name = strrchr(path, '/');
	struct statx found;

	if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &found) < 0 ||
	    found.stx_mnt_id != mount_id)
		return 0; /* something else hides it already */
	*name++ = '\0';
	parent_fd = bh_open_in_root(root_fd, *path ? path : "/", O_PATH);
	if (parent_fd >= 0 && fchdir(parent_fd) == 0 &&
	    !umount2(name, MNT_DETACH | UMOUNT_NOFOLLOW))
		return 1;
	return cover_for_good(vm, fd, err);
}

/* From a line of mountinfo (proc(5)): where under root_path a kernel's interface is, or NULL. */
static char *interface_path(char *line, const char *root_path)
{
	char *type = strstr(line, " - "), *path = NULL;

	if (!type)
		return NULL;
	type += strlen(" - ");
	if (!source_is_kernel_interface(strsep(&type, " ")))
		return NULL;
	for (int field = 1; field <= 5; field++)
		path = strsep(&line, " ");
	path = path ? (char *)bh_skip_prefix(path, root_path) : NULL;
	if (!path || *path != '/')
		return NULL;
	bh_unescape_mount_path(path);
	return path;
}

int cover_kernel_interfaces(struct vm *vm, int thread_fd, int root_fd, const char *root_path,
			    struct bh_err *err)
{
	for (bool again = true; again;) {
		bh_auto(bh_buf_free) struct bh_buf info = { 0 };

		if (bh_read_file(thread_fd, "mountinfo", MOUNTINFO_SIZE_MAX, &info, err) < 0)
			return bh_err_result(err);
		again = false;
		for (char *rest = (char *)info.data, *line; (line = strsep(&rest, "\n"));) {
			uint64_t mount_id = strtoull(line, NULL, 10);
			char *path = interface_path(line, root_path);
			int result = path ? hide(vm, root_fd, path, mount_id, err) : 0;

			if (result < 0)
				return bh_wrap(err, "hide the host's kernel interfaces");
			again |= result;
		}
	}
	return 0;
}
