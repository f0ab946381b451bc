#include "sandbox/source.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include "base/alloc.h"
#include "base/path.h"
#include "oci/id_map.h"
#include "sandbox/namespace.h"
#include "sandbox/pod_volume.h"

#define ASIDE "/proc"

#define MQUEUE_MAGIC 0x19800202
#define CONFIGFS_MAGIC 0x62656570
#define FUSECTL_MAGIC 0x65735543

static const struct {
	const char *type;
	unsigned long magic; /* devtmpfs has none of its own */
} kernel_interfaces[] = {
	{ "binfmt_misc", BINFMTFS_MAGIC },   { "bpf", BPF_FS_MAGIC },
	{ "cgroup", CGROUP_SUPER_MAGIC },    { "cgroup2", CGROUP2_SUPER_MAGIC },
	{ "configfs", CONFIGFS_MAGIC },	     { "debugfs", DEBUGFS_MAGIC },
	{ "devpts", DEVPTS_SUPER_MAGIC },    { "devtmpfs", 0 },
	{ "efivarfs", EFIVARFS_MAGIC },	     { "fusectl", FUSECTL_MAGIC },
	{ "mqueue", MQUEUE_MAGIC },	     { "nsfs", NSFS_MAGIC },
	{ "proc", PROC_SUPER_MAGIC },	     { "pstore", PSTOREFS_MAGIC },
	{ "resctrl", RDTGROUP_SUPER_MAGIC }, { "securityfs", SECURITYFS_MAGIC },
	{ "selinuxfs", SELINUX_MAGIC },	     { "sysfs", SYSFS_MAGIC },
	{ "tracefs", TRACEFS_MAGIC },
};

bool source_is_kernel_interface(const char *type)
{
	for (size_t i = 0; i < bh_countof(kernel_interfaces); i++)
		if (bh_streq(type, kernel_interfaces[i].type))
			return true;
	return false;
}

static bool is_guest_file_system(const char *type)
{
	return source_is_kernel_interface(type) || bh_streq(type, "tmpfs") ||
	       bh_streq(type, "ramfs") || bh_streq(type, "hugetlbfs");
}

static bool belongs_to_kernel(int fd, const struct stat *file, const char *real_path)
{
	struct stat dev, root;
	struct statfs fs;

	if (S_ISCHR(file->st_mode) || S_ISBLK(file->st_mode) || bh_path_within(real_path, "/sys"))
		return true;
	if (fstatfs(fd, &fs) < 0)
		return false;
	for (size_t i = 0; i < bh_countof(kernel_interfaces); i++)
		if (fs.f_type && (unsigned long)fs.f_type == kernel_interfaces[i].magic)
			return true;
	return fs.f_type == TMPFS_MAGIC && stat("/dev", &dev) == 0 && stat("/", &root) == 0 &&
	       file->st_dev == dev.st_dev && dev.st_dev != root.st_dev;
}

static int set_attributes(int fd, unsigned flags, uint64_t attributes, uint64_t propagation,
			  struct bh_err *err)
{
	struct mount_attr change = { .attr_set = attributes, .propagation = propagation };

	if (mount_setattr(fd, "", AT_EMPTY_PATH | flags, &change, sizeof(change)) < 0)
		return bh_fail(err, errno, "set its attributes");
	return 0;
}

int source_clone(int dir_fd, const char *path, bool recursive, uint64_t attributes,
		 struct bh_err *err)
{
	unsigned flags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH;
	bh_auto(bh_closep) int fd = open_tree(dir_fd, path, flags | (recursive ? AT_RECURSIVE : 0));

	if (fd < 0)
		return bh_fail(err, errno, "clone its mount");
	/* The clone of a shared mount is its peer: what we mount on it would appear on the host. */
	if (set_attributes(fd, AT_RECURSIVE, MOUNT_ATTR_NODEV | attributes, MS_SLAVE, err) < 0)
		return bh_err_result(err);
	return bh_take_fd(&fd);
}

struct file_system {
	const Oci__Mount *mount;
	const struct oci_mount_options *options;
};

/*
 * By mount(2), as under runc: fsconfig takes no value above 255 bytes, which an overlay's layers
 * soon pass. That needs a mount point, and in a namespace of our own any will do.
 */
static int mount_aside(void *argument, struct bh_err *err)
{
	const struct file_system *fs = argument;

	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL) < 0)
		return bh_fail(err, errno, "make a mount namespace");
	if (mount(fs->mount->source, ASIDE, fs->mount->type ?: "", fs->options->set,
		  fs->options->data) < 0)
		return bh_fail(err, errno, "mount a file system of type \"%s\"",
			       fs->mount->type ?: "");
	return source_clone(AT_FDCWD, ASIDE, false, 0, err);
}

int source_attach(int mount_fd, int dir_fd, const char *path, struct bh_err *err)
{
	if (move_mount(mount_fd, "", dir_fd, path,
		       MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH))
		return bh_fail(err, errno == EINVAL ? ENOTDIR : errno, "mount");
	return 0;
}

int source_empty_tmpfs(mode_t mode, struct bh_err *err)
{
	bh_auto(bh_closep) int fs_fd = fsopen("tmpfs", FSOPEN_CLOEXEC);
	char octal[8];
	int fd = -1;

	snprintf(octal, sizeof(octal), "%o", mode & ALLPERMS);
	if (fs_fd >= 0 && fsconfig(fs_fd, FSCONFIG_SET_STRING, "mode", octal, 0) == 0 &&
	    fsconfig(fs_fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
		fd = fsmount(fs_fd, FSMOUNT_CLOEXEC, MOUNT_ATTR_NODEV);
	return fd < 0 ? bh_fail(err, errno, "make a tmpfs") : fd;
}

static int use_guest_path(const char *path, char **real_path, struct source *out,
			  struct bh_err *err)
{
	if (!bh_path_within(*real_path, "/proc") && !bh_path_within(*real_path, "/sys") &&
	    !bh_path_within(*real_path, "/dev"))
		return bh_refuse(
			err, ENOTSUP,
			"%s is a device or an interface of the host's kernel, which cannot enter a virtual machine",
			path);
	out->kind = SOURCE_GUEST_PATH;
	out->guest_path = bh_take(real_path);
	return 0;
}

static int open_bind(const char *path, bool recursive, struct source *out, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open(path, O_PATH | O_CLOEXEC);
	bh_auto(bh_freep) char *real_path = NULL;
	struct stat file;

	if (fd < 0 || fstat(fd, &file) < 0)
		return bh_fail(err, errno, "stat %s", path);
	real_path = realpath(path, NULL) ?: bh_strdup(path);
	out->type = S_ISDIR(file.st_mode) ? S_IFDIR : S_IFREG;
	if (S_ISSOCK(file.st_mode)) {
		out->kind = SOURCE_SOCKET;
		out->socket_fd = bh_take_fd(&fd);
		return 0;
	}
	if (belongs_to_kernel(fd, &file, real_path))
		return use_guest_path(path, &real_path, out, err);
	out->mount_fd = source_clone(fd, "", recursive, 0, err);
	return bh_min(out->mount_fd, 0);
}

/*
 * The guest applies every option; the host applies those that protect it. To the guest a bind is
 * one mount, so "ro" covers the host's mounts beneath it as "rro" does.
 */
static int restrict_mount(int fd, const struct oci_mount_options *options, struct bh_err *err)
{
	if (((options->set & MS_RDONLY) || (options->recursive_set & MOUNT_ATTR_RDONLY)) &&
	    set_attributes(fd, AT_RECURSIVE, MOUNT_ATTR_RDONLY, 0, err) < 0)
		return bh_err_result(err);
	if (options->propagation & (MS_PRIVATE | MS_UNBINDABLE))
		return set_attributes(fd, options->propagation & MS_REC ? AT_RECURSIVE : 0, 0,
				      MS_PRIVATE, err);
	return 0;
}

/* The guest's ids are the host's, so the file server need only look through the host's mapping. */
static int map_owners(const Oci__Mount *mount, const struct source *source, bool recursive,
		      struct bh_err *err)
{
	bh_auto(bh_closep) int user_fd = -1;
	struct mount_attr change = { .attr_set = MOUNT_ATTR_IDMAP };

	if (source->kind != SOURCE_HOST)
		return bh_refuse(err, ENOTSUP,
				 "idmap is supported only for the host's files and folders");
	user_fd = oci_user_namespace_new(OCI_UID_MAP(mount), OCI_GID_MAP(mount), err);
	if (user_fd < 0)
		return bh_wrap(err, "idmap");
	change.userns_fd = user_fd;
	if (mount_setattr(source->mount_fd, "", AT_EMPTY_PATH | (recursive ? AT_RECURSIVE : 0),
			  &change, sizeof(change)) < 0)
		return bh_fail(err, errno,
			       "idmap, which needs root and a file system that supports it");
	return 0;
}

int source_open(const Oci__Mount *mount, struct source *out, struct bh_err *err)
{
	const char *path = mount->source ?: "";
	struct oci_mount_options options;

	*out = SOURCE_NONE;
	if (oci_mount_parse(mount, &options, err) < 0)
		return bh_err_result(err);
	if (options.set & MS_REMOUNT) {
		out->kind = SOURCE_REMOUNT;
		out->read_only = options.set & MS_RDONLY;
		out->writable = options.cleared & MS_RDONLY;
	} else if (options.bind && bh_path_within(path, POD_VOLUME_DIR)) {
		out->kind = SOURCE_GUEST_PATH;
		out->type = bh_streq(strrchr(path, '/'), "/") ? S_IFDIR : S_IFREG;
		out->guest_path = bh_strdup(path);
	} else if (options.bind) {
		if (open_bind(path, options.recursive, out, err) < 0)
			return bh_err_result(err);
	} else if (is_guest_file_system(mount->type)) {
		out->kind = SOURCE_GUEST;
		out->copy_up = options.tmpcopyup;
	} else {
		out->mount_fd =
			namespace_run(mount_aside, &(struct file_system){ mount, &options }, err);
		if (out->mount_fd < 0)
			return bh_err_result(err);
	}
	if (options.idmap && map_owners(mount, out, options.idmap_recursive, err) < 0)
		return bh_err_result(err);
	return out->kind == SOURCE_HOST ? restrict_mount(out->mount_fd, &options, err) : 0;
}

int source_open_root(const Oci__Spec *spec, struct source *out, struct bh_err *err)
{
	const char *propagation = spec->linux_->rootfs_propagation ?: "";

	*out = SOURCE_NONE;
	if (open_bind(spec->root->path, true, out, err) < 0)
		return bh_wrap(err, "invalid rootfs");
	if (out->kind != SOURCE_HOST || out->type != S_IFDIR)
		return bh_refuse(err, EINVAL, "invalid rootfs: %s is not a folder of files",
				 spec->root->path);
	if (strstr(propagation, "private") || strstr(propagation, "unbindable"))
		return set_attributes(out->mount_fd, AT_RECURSIVE, 0, MS_PRIVATE, err);
	return 0;
}

void source_close(struct source *source)
{
	bh_closep(&source->mount_fd);
	bh_closep(&source->socket_fd);
	free(bh_take(&source->guest_path));
}
