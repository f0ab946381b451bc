#include "mounts/source.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include "base/alloc.h"
#include "base/mountinfo.h"
#include "base/namespace.h"
#include "base/path.h"
#include "mounts/flags.h"
#include "mounts/overlay.h"
#include "oci/id_map.h"
#include "protocol/volume.h"

#define SCRATCH_MOUNT_POINT "/proc"

static bool is_guest_file_system(const char *type)
{
	return bh_is_kernel_fs_name(type) || bh_streq(type, "tmpfs") || bh_streq(type, "ramfs") ||
	       bh_streq(type, "hugetlbfs");
}

static bool belongs_to_kernel(int fd, const struct stat *file, const char *real_path)
{
	struct stat dev, root;
	struct statfs fs;

	if (S_ISCHR(file->st_mode) || S_ISBLK(file->st_mode) || bh_path_within(real_path, "/sys"))
		return true;
	if (fstatfs(fd, &fs) < 0)
		return false;
	if (bh_is_kernel_fs_magic((uint32_t)fs.f_type))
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

static int clone_mount(int dir_fd, const char *path, bool recursive, uint64_t attributes,
		       struct bh_err *err)
{
	unsigned flags = OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH;
	bh_auto(bh_closep) int fd = open_tree(dir_fd, path, flags | (recursive ? AT_RECURSIVE : 0));

	if (fd < 0)
		return bh_fail(err, errno, "clone its mount");
	/* The clone of a shared mount is its peer: what we mount on it would appear on the host. */
	if (set_attributes(fd, AT_RECURSIVE, attributes, MS_SLAVE, err) < 0)
		return bh_err_result(err);
	return bh_take_fd(&fd);
}

int source_clone(int dir_fd, const char *path, bool recursive, uint64_t attributes,
		 struct bh_err *err)
{
	return clone_mount(dir_fd, path, recursive, MOUNT_ATTR_NODEV | attributes, err);
}

/* A file system that the host mounts for the guest. */
struct file_system {
	const Oci__Mount *mount;
	const struct oci_mount_options *options;
	const struct share_rules *rules;
	struct source *source;
	int *layer_fds;
	size_t layer_count;
};

static void file_system_close(struct file_system *fs)
{
	while (fs->layer_count > 0)
		close(fs->layer_fds[--fs->layer_count]);
	free(fs->layer_fds);
}

/* Opens and checks a folder of an overlay, and names it by its descriptor. */
static int open_layer(void *context, const char *path, enum overlay_role role, struct bh_buf *out,
		      struct bh_err *err)
{
	struct file_system *fs = context;
	bh_auto(bh_closep) int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	bh_auto(bh_freep) char *real_path = fd < 0 ? NULL : bh_path_of_fd(fd);
	bool writable = role != OVERLAY_LOWER && !(fs->options->set & MS_RDONLY);

	if (!real_path)
		return bh_fail(err, errno, "open the layer %s", path);
	if (share_check_path(fs->rules, real_path, writable ? SHARE_WRITABLE : 0, err) < 0)
		return bh_err_result(err);
	if (role == OVERLAY_UPPER) {
		free(fs->source->host_path);
		fs->source->host_path = bh_take(&real_path);
	}
	bh_buf_printf(out, "./%d", fd);
	fs->layer_fds = bh_realloc(fs->layer_fds, fs->layer_count + 1, sizeof(int));
	fs->layer_fds[fs->layer_count++] = bh_take_fd(&fd);
	return 0;
}

/* Checks the file system against the policy, and gives the options to mount it with. */
static int admit_file_system(struct file_system *fs, struct bh_buf *data, struct bh_err *err)
{
	if (!fs->rules->policy || !bh_streq(fs->mount->type, "overlay")) {
		bh_buf_printf(data, "%s", fs->options->data);
		return share_check_file_system(fs->rules, fs->mount->type ?: "", err);
	}
	if (overlay_rewrite(fs->options->data, open_layer, fs, data, err) < 0)
		return bh_err_result(err);
	if (data->size >= sizeof(fs->options->data))
		return bh_refuse(err, E2BIG, "the overlay has too many layers");
	if (chdir("/proc/thread-self/fd") < 0)
		return bh_fail(err, errno, "chdir /proc/thread-self/fd");
	return 0;
}

/*
 * Mounts a file system in a private namespace, and returns a detached clone of it. Like runc it
 * uses mount(2), because fsconfig takes no value above 255 bytes and an overlay's layers soon pass
 * that. Any folder will do as the mount point.
 */
static int mount_detached(void *argument, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf data = { 0 };
	struct file_system *fs = argument;

	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL) < 0)
		return bh_fail(err, errno, "make a mount namespace");
	/*
	 * The layers are opened after unshare, since an overlay takes none from another namespace.
	 */
	if (admit_file_system(fs, &data, err) < 0)
		return bh_err_result(err);
	if (mount(fs->mount->source, SCRATCH_MOUNT_POINT, fs->mount->type ?: "", fs->options->set,
		  bh_buf_text(&data)) < 0)
		return bh_fail(err, errno, "mount a file system of type \"%s\"",
			       fs->mount->type ?: "");
	return clone_mount(AT_FDCWD, SCRATCH_MOUNT_POINT, false, 0, err);
}

int source_attach(int mount_fd, int dir_fd, const char *path, struct bh_err *err)
{
	if (move_mount(mount_fd, "", dir_fd, path,
		       MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH))
		return bh_fail(err, errno == EINVAL ? ENOTDIR : errno, "mount");
	return 0;
}

int source_forbid_devices(int mount_fd, struct bh_err *err)
{
	return set_attributes(mount_fd, AT_RECURSIVE, MOUNT_ATTR_NODEV, 0, err);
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

static int use_guest_path(const char *path, struct source *out, struct bh_err *err)
{
	if (!bh_path_within(out->host_path, "/proc") && !bh_path_within(out->host_path, "/sys") &&
	    !bh_path_within(out->host_path, "/dev"))
		return bh_refuse(
			err, ENOTSUP,
			"%s is a device or an interface of the host's kernel, which cannot enter a virtual machine",
			path);
	out->kind = SOURCE_GUEST_PATH;
	out->guest_path = bh_take(&out->host_path);
	return 0;
}

/*
 * Opens and checks a bind's source. The name is resolved once, so what is checked is what is
 * mounted. flags are enum share_flags.
 */
static int open_bind(const char *path, const struct share_rules *rules, unsigned flags,
		     struct source *out, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open(path, O_PATH | O_CLOEXEC);
	struct stat file;

	if (fd < 0 || fstat(fd, &file) < 0 || !(out->host_path = bh_path_of_fd(fd)))
		return bh_fail(err, errno, "stat %s", path);
	if (out->host_path[0] != '/') { /* such as "net:[4026531840]" */
		free(out->host_path);
		out->host_path = bh_strdup(path);
	}
	if (share_check_path(rules, out->host_path, flags | SHARE_BIND, err) < 0)
		return bh_err_result(err);
	out->type = S_ISDIR(file.st_mode) ? S_IFDIR : S_IFREG;
	if (S_ISSOCK(file.st_mode)) {
		out->kind = SOURCE_SOCKET;
		out->socket_fd = bh_take_fd(&fd);
		return 0;
	}
	if (belongs_to_kernel(fd, &file, out->host_path))
		return use_guest_path(path, out, err);
	out->mount_fd = clone_mount(fd, "", flags & SHARE_RECURSIVE, 0, err);
	return bh_min(out->mount_fd, 0);
}

/*
 * Whether a mount is of a file that we have made for it, which is shared even if its folder is
 * denied.
 */
static bool is_own_file(const Oci__Mount *mount, const struct share_rules *rules)
{
	const char *name = bh_skip_prefix(mount->source ?: "", rules->state_path);

	return bh_streq(name, "/" SHARE_TRUST_FILE) || bh_streq(name, "/" SHARE_JAVA_TRUST_FILE) ||
	       bh_streq(name, "/" SHARE_NOTIFY_SOCKET);
}

static int open_bind_mount(const Oci__Mount *mount, const struct oci_mount_options *options,
			   const struct share_rules *rules, struct source *out, struct bh_err *err)
{
	static const struct share_rules none;
	unsigned flags = (options->recursive ? SHARE_RECURSIVE : 0) |
			 (mount_flags_asked(options) & MS_RDONLY ? 0 : SHARE_WRITABLE);

	return open_bind(mount->source ?: "", is_own_file(mount, rules) ? &none : rules, flags, out,
			 err);
}

/*
 * Applies on the host the options that protect the host; the guest applies all of them. To the
 * guest a bind is one mount, so "ro" extends to the host's mounts beneath it, as "rro" does.
 */
static int restrict_mount(int fd, const struct oci_mount_options *options, struct bh_err *err)
{
	mount_flags_lift(fd, options);
	if ((mount_flags_asked(options) & MS_RDONLY) &&
	    set_attributes(fd, AT_RECURSIVE, MOUNT_ATTR_RDONLY, 0, err) < 0)
		return bh_err_result(err);
	if (options->propagation & (MS_PRIVATE | MS_UNBINDABLE))
		return set_attributes(fd, options->propagation & MS_REC ? AT_RECURSIVE : 0, 0,
				      MS_PRIVATE, err);
	return 0;
}

/*
 * Makes the source an idmapped mount. The guest uses the host's ids, so it needs no mapping of its
 * own.
 */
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

int source_open(const Oci__Mount *mount, const struct share_rules *rules, struct source *out,
		struct bh_err *err)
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
	} else if (options.bind && bh_path_within(path, VOLUME_DIR)) {
		out->kind = SOURCE_GUEST_PATH;
		out->type = bh_streq(strrchr(path, '/'), "/") ? S_IFDIR : S_IFREG;
		out->guest_path = bh_strdup(path);
	} else if (options.bind) {
		if (open_bind_mount(mount, &options, rules, out, err) < 0)
			return bh_err_result(err);
	} else if (is_guest_file_system(mount->type)) {
		out->kind = SOURCE_GUEST;
		out->copy_up = options.tmpcopyup;
	} else {
		bh_auto(file_system_close) struct file_system fs = { mount, &options, rules, out };

		out->mount_fd = namespace_run(mount_detached, &fs, err);
		if (out->mount_fd < 0)
			return bh_err_result(err);
	}
	if (options.idmap && map_owners(mount, out, options.idmap_recursive, err) < 0)
		return bh_err_result(err);
	if (out->kind != SOURCE_HOST)
		return 0;
	if (restrict_mount(out->mount_fd, &options, err) < 0)
		return bh_err_result(err);
	out->host_flags = mount_flags_of_fd(out->mount_fd);
	out->asked_flags = mount_flags_asked(&options);
	return 0;
}

int source_open_root(const Oci__Spec *spec, const struct share_rules *rules, struct source *out,
		     struct bh_err *err)
{
	const char *propagation = spec->linux_->rootfs_propagation ?: "";
	unsigned flags = SHARE_ROOT | SHARE_RECURSIVE | (spec->root->readonly ? 0 : SHARE_WRITABLE);

	*out = SOURCE_NONE;
	if (open_bind(spec->root->path, rules, flags, out, err) < 0)
		return bh_wrap(err, "invalid rootfs");
	if (out->kind != SOURCE_HOST || out->type != S_IFDIR)
		return bh_refuse(err, EINVAL, "invalid rootfs: %s is not a folder of files",
				 spec->root->path);
	out->host_flags = mount_flags_of_fd(out->mount_fd);
	if (strstr(propagation, "private") || strstr(propagation, "unbindable"))
		return set_attributes(out->mount_fd, AT_RECURSIVE, 0, MS_PRIVATE, err);
	return 0;
}

void source_close(struct source *source)
{
	bh_closep(&source->mount_fd);
	bh_closep(&source->socket_fd);
	free(bh_take(&source->guest_path));
	free(bh_take(&source->host_path));
}
