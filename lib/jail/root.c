/* The jail's view of files. */
#include "jail/jail.h"

#include <libgen.h>
#include <sys/mount.h>

#include "base/alloc.h"
#include "base/path.h"

#define NO_SUID_DEV_EXEC (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC)

/* Returns a detached mount of a new file system, or -errno. */
static int mount_new(const char *type, const char *key, const char *value)
{
	bh_auto(bh_closep) int context_fd = fsopen(type, FSOPEN_CLOEXEC);
	int mount_fd;

	if (context_fd < 0 || fsconfig(context_fd, FSCONFIG_SET_STRING, key, value, 0) < 0 ||
	    fsconfig(context_fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return -errno;
	mount_fd = fsmount(context_fd, FSMOUNT_CLOEXEC, NO_SUID_DEV_EXEC);
	return mount_fd < 0 ? -errno : mount_fd;
}

static int attach(int mount_fd, int target_fd)
{
	return move_mount(mount_fd, "", target_fd, "",
			  MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

static int make_read_only(int mount_fd)
{
	struct mount_attr attributes = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID };

	return mount_setattr(mount_fd, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes,
			     sizeof(attributes));
}

/* Makes a node for a device that any user can open. Returns false in a user namespace. */
static bool copy_node(int root_fd, const char *target, const struct stat *source)
{
	struct mount_attr allow_devices = { .attr_clr = MOUNT_ATTR_NODEV };
	bh_auto(bh_freep) char *parent = bh_strdup(target);
	struct bh_err err;
	bh_auto(bh_closep) int parent_fd = bh_make_in_root(root_fd, dirname(parent), S_IFDIR, &err);

	return mknodat(parent_fd, strrchr(target, '/') + 1, S_IFCHR | 0666, source->st_rdev) == 0 &&
	       mount_setattr(root_fd, "", AT_EMPTY_PATH, &allow_devices, sizeof(allow_devices)) ==
		       0;
}

static int add_bind(int root_fd, const struct jail_bind *bind, struct bh_err *err)
{
	bh_auto(bh_closep) int target_fd = -1;
	bh_auto(bh_closep) int source_fd = open_tree(
		AT_FDCWD, bind->source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
	const char *target = bind->target ?: bind->source;
	struct stat source;

	if (source_fd < 0 && errno == ENOENT && bind->optional)
		return 0;
	if (source_fd < 0 || fstat(source_fd, &source) < 0)
		return bh_fail(err, errno, "open %s", bind->source);
	if (bind->for_anyone && copy_node(root_fd, target, &source))
		return 0;
	target_fd =
		bh_make_in_root(root_fd, target, S_ISDIR(source.st_mode) ? S_IFDIR : S_IFREG, err);
	if (target_fd < 0)
		return target_fd;
	if (attach(source_fd, target_fd) < 0)
		return bh_fail(err, errno, "mount %s in the jail", bind->source);
	return 0;
}

static int add_binds(int root_fd, const struct jail_bind *binds, size_t count, struct bh_err *err)
{
	mode_t old_umask = umask(0);
	int result = 0;

	for (size_t i = 0; i < count && result == 0; i++)
		result = add_bind(root_fd, &binds[i], err);
	umask(old_umask);
	return result;
}

/* Stacks a new tmpfs on the old root, where it hides nothing from paths that start at "/". */
static int mount_root(struct bh_err *err)
{
	bh_auto(bh_closep) int root_fd = mount_new("tmpfs", "mode", "755");

	if (root_fd < 0)
		return bh_fail(err, -root_fd, "make the jail's root");
	if (move_mount(root_fd, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return bh_fail(err, errno, "mount the jail's root");
	return bh_take_fd(&root_fd);
}

int jail_enter_root(const struct jail_bind *binds, size_t count, int *writable_fd,
		    struct bh_err *err)
{
	bh_auto(bh_closep) int root_fd = -1;
	bh_auto(bh_closep) int handle_fd = -1;

	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return bh_fail(err, errno, "make the jail's mounts private");
	root_fd = mount_root(err);
	if (root_fd < 0)
		return root_fd;
	if (add_binds(root_fd, binds, count, err) < 0)
		return bh_err_result(err);
	if (writable_fd) {
		handle_fd =
			open_tree(root_fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
		if (handle_fd < 0)
			return bh_fail(err, errno, "clone the jail's root");
	}
	if (make_read_only(root_fd) < 0)
		return bh_fail(err, errno, "make the jail's root read-only");
	/* pivot_root(2), NOTES: the old root lands on top of the new one. */
	if (fchdir(root_fd) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
	    umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
		return bh_fail(err, errno, "enter the jail's root");
	if (writable_fd)
		*writable_fd = bh_take_fd(&handle_fd);
	return 0;
}

int jail_open_own_fds(struct bh_err *err)
{
	int fd = open_tree(AT_FDCWD, "/proc/self/fd", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);

	return fd < 0 ? bh_fail(err, errno, "clone /proc/self/fd") : fd;
}
