#include "agent/mounts/rootfs.h"

#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "agent/boot/boot.h"
#include "agent/mounts/dev.h"
#include "agent/mounts/disk.h"
#include "agent/mounts/layered.h"
#include "agent/mounts/mount.h"
#include "agent/mounts/setup.h"
#include "base/alloc.h"
#include "base/path.h"
#include "oci/names.h"

struct rootfs {
	const Oci__Spec *spec;
	const Root__Setup *setup; /* or NULL */
	int root_fd;
	size_t mount_count;
	struct mount mounts[];
};

void rootfs_free(struct rootfs *rootfs)
{
	if (!rootfs)
		return;
	for (size_t i = 0; i < rootfs->mount_count; i++)
		mount_close(&rootfs->mounts[i]);
	bh_closep(&rootfs->root_fd);
	free(rootfs);
}

static int open_root(const Agent__CreateRequest *request, struct bh_err *err)
{
	if (!request->root_on_disk)
		return mount_clone_shared(request->root_share_path, err);
	return request->lower ? layered_mount_root(request->lower, err) : disk_clone_root(err);
}

int rootfs_gather(const Agent__CreateRequest *request, bool user_namespace, struct rootfs **out,
		  struct bh_err *err)
{
	bh_auto(rootfs_freep) struct rootfs *rootfs =
		bh_alloc(1, sizeof(*rootfs) + request->n_mounts * sizeof(struct mount));

	rootfs->spec = request->spec;
	rootfs->root_fd = open_root(request, err);
	rootfs->setup = request->setup;
	if (rootfs->root_fd < 0)
		return bh_classify(err, BH_ERR_GUEST_FAILED);
	for (size_t i = 0; i < request->n_mounts; i++)
		rootfs->mounts[rootfs->mount_count++] = MOUNT_OF(request->mounts[i]);
	/*
	 * Without a user namespace each mount is made later, in the spec's order, because mountinfo
	 * lists mounts in the order in which they were made.
	 */
	for (size_t i = 0; user_namespace && i < request->n_mounts; i++)
		if (mount_gather(&rootfs->mounts[i], err) < 0)
			return bh_err_result(err);
	if (user_namespace && dev_make_bind_sources(request->spec->linux_, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&rootfs);
	return 0;
}

static int attach_mounts(struct rootfs *rootfs, struct bh_err *err)
{
	bool dev_is_bound = false;

	for (size_t i = 0; i < rootfs->mount_count; i++) {
		const Oci__Mount *spec = rootfs->mounts[i].request->spec;

		if (mount_attach(&rootfs->mounts[i], rootfs->root_fd, err) < 0)
			return bh_err_result(err);
		dev_is_bound |= bh_streq(spec->destination, "/dev") && mount_is_bind(spec);
	}
	return dev_is_bound ? 0 : dev_populate(rootfs->spec->linux_, rootfs->root_fd, err);
}

static int make_cwd(int root_fd, const char *cwd, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = bh_make_in_root(root_fd, cwd, S_IFDIR, err);

	/* A path through /proc, or one closed to root, is left for chdir to judge. */
	return fd < 0 && fd != -ELOOP && fd != -EACCES ? fd : 0;
}

/*
 * The old root ends up on top of the new one, from where it is unmounted. That must not propagate
 * to the peers of the shared volumes in it.
 */
static int pivot(int root_fd)
{
	bh_auto(bh_closep) int old_fd = open("/", O_PATH | O_CLOEXEC);
	struct mount_attr private = { .propagation = MS_PRIVATE };

	if (fchdir(root_fd) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
	    mount_setattr(old_fd, "", AT_EMPTY_PATH | AT_RECURSIVE, &private, sizeof(private)) < 0)
		return -1;
	return umount2(".", MNT_DETACH) < 0 ? -1 : chdir("/");
}

int rootfs_enter(struct rootfs *rootfs, struct bh_err *err)
{
	int propagation = oci_value_of(oci_propagations, rootfs->spec->linux_->rootfs_propagation);

	if (move_mount(rootfs->root_fd, "", AT_FDCWD, GUEST_STAGE, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return bh_fail(err, errno, "mount the root");
	if (rootfs->setup)
		setup_root(rootfs->setup, rootfs->root_fd);
	if (attach_mounts(rootfs, err) < 0 ||
	    make_cwd(rootfs->root_fd, rootfs->spec->process->cwd, err) < 0)
		return bh_err_result(err);
	if (pivot(rootfs->root_fd) < 0)
		return bh_fail(err, errno, "pivot_root");
	if (propagation > 0 && mount(NULL, "/", NULL, propagation, NULL) < 0)
		return bh_fail(err, errno, "set the root's propagation");
	return 0;
}

static int set_read_only(const char *path)
{
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };

	return mount_setattr(AT_FDCWD, path, 0, &read_only, sizeof(read_only));
}

static int protect_path(const char *path, struct bh_err *err)
{
	if ((mount(path, path, NULL, MS_BIND | MS_REC, NULL) < 0 || set_read_only(path) < 0) &&
	    errno != ENOENT)
		return bh_fail(err, errno, "can't make \"%s\" read-only", path);
	return 0;
}

/*
 * Binds the null device over a file. The device is checked first, because without a mount on /dev
 * the image decides what /dev/null is.
 */
static int mask_file(const char *path, struct bh_err *err)
{
	bh_auto(bh_closep) int fd =
		open_tree(AT_FDCWD, "/dev/null", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	struct stat null;

	if (fd < 0 || fstat(fd, &null) < 0)
		return bh_fail(err, errno, "open /dev/null");
	if (!S_ISCHR(null.st_mode) || null.st_rdev != makedev(1, 3))
		return bh_refuse(err, EINVAL, "the container's /dev/null is not the null device");
	if (move_mount(fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS) < 0)
		return bh_fail(err, errno, "mount");
	return 0;
}

static int mask_path(const char *path, struct bh_err *err)
{
	struct stat status;

	if (stat(path, &status) < 0)
		return errno == ENOENT || errno == ENOTDIR ? 0 : bh_fail(err, errno, "stat");
	if (!S_ISDIR(status.st_mode))
		return mask_file(path, err);
	return mount("tmpfs", path, "tmpfs", MS_RDONLY, NULL) < 0 ? bh_fail(err, errno, "mount")
								  : 0;
}

int rootfs_seal(const struct rootfs *rootfs, struct bh_err *err)
{
	const Oci__Linux *config = rootfs->spec->linux_;

	for (size_t i = 0; i < rootfs->mount_count; i++)
		if (mount_seal(&rootfs->mounts[i], err) < 0)
			return bh_err_result(err);
	if (rootfs->spec->root && rootfs->spec->root->readonly && set_read_only("/") < 0)
		return bh_fail(err, errno, "make the root read-only");
	for (size_t i = 0; i < config->n_readonly_paths; i++)
		if (protect_path(config->readonly_paths[i], err) < 0)
			return bh_err_result(err);
	for (size_t i = 0; i < config->n_masked_paths; i++)
		if (mask_path(config->masked_paths[i], err) < 0)
			return bh_wrap(err, "can't mask path %s", config->masked_paths[i]);
	return 0;
}
