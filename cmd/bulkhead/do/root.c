#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"
#include "do/plan.h"
#include "mounts/flags.h"
#include "rootless.h"

/* Changes to the root take the host's memory, so they have a limit like the guest's. */
#define CHANGES_DEFAULT_MIB 2048

int do_unshare(struct bh_err *err)
{
	if (rootless_enter(err) < 0)
		return bh_err_result(err);
	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL) < 0)
		return bh_fail(err, errno, "make a mount namespace");
	return 0;
}

char *do_root_path(const char *dir)
{
	return bh_format("%s/root", dir);
}

static int make_dir(int dir_fd, const char *name, mode_t mode, struct bh_err *err)
{
	if (mkdirat(dir_fd, name, mode) < 0 || fchmodat(dir_fd, name, mode, 0) < 0)
		return bh_fail(err, errno, "mkdir %s", name);
	return 0;
}

/* Its layers are named by descriptor, since the options have no way to quote every path. */
static int mount_overlay(int dir_fd, const char *image, const char *root, char **image_path,
			 struct bh_err *err)
{
	bh_auto(bh_closep) int image_fd = open(image, O_PATH | O_DIRECTORY | O_CLOEXEC);
	bh_auto(bh_freep) char *options = NULL;
	unsigned long flags;

	if (image_fd < 0 || !(*image_path = bh_path_of_fd(image_fd)))
		return bh_fail(err, errno, "--rootfs %s", image);
	flags = MS_NODEV | (mount_flags_of_fd(image_fd) & ~MS_RDONLY);
	if (make_dir(dir_fd, "changes", 0755, err) < 0 || make_dir(dir_fd, "work", 0700, err) < 0)
		return bh_err_result(err);
	options = bh_format(
		"lowerdir=/proc/self/fd/%d,upperdir=/proc/self/fd/%d/changes,workdir=/proc/self/fd/%d/work,userxattr",
		image_fd, dir_fd, dir_fd);
	if (mount("overlay", root, "overlay", flags, options) < 0)
		return bh_fail(err, errno, "lay an overlay on %s", image);
	return 0;
}

int do_mount_root(const char *dir, const char *image, uint32_t memory_mib, char **image_path,
		  struct bh_err *err)
{
	bh_auto(bh_freep) char *options =
		bh_format("mode=700,size=%um,nr_inodes=1m", memory_mib ?: CHANGES_DEFAULT_MIB);
	bh_auto(bh_freep) char *root = do_root_path(dir);
	bh_auto(bh_closep) int dir_fd = -1;

	if (bh_make_dirs(dir, 0700, err) < 0)
		return bh_err_result(err);
	if (mount("tmpfs", dir, "tmpfs", MS_NODEV, options) < 0 ||
	    (dir_fd = open(dir, O_PATH | O_CLOEXEC)) < 0)
		return bh_fail(err, errno, "mount a tmpfs on %s", dir);
	if (make_dir(dir_fd, "root", 0755, err) < 0)
		return bh_err_result(err);
	return image ? mount_overlay(dir_fd, image, root, image_path, err) : 0;
}

static int write_file(int root_fd, const char *path, const char *text, struct bh_err *err)
{
	if (bh_replace_file(root_fd, path, text, strlen(text), 0644, err) < 0)
		return bh_err_result(err);
	return fchmodat(root_fd, path, 0644, 0) < 0 ? bh_fail(err, errno, "chmod %s", path) : 0;
}

/* Where /bin and its like are folders of their own, they are mounted instead. */
static int copy_links(int root_fd, struct bh_err *err)
{
	for (const char *const *path = do_program_dirs; *path; path++) {
		char target[PATH_MAX] = "";

		if (readlink(*path, target, sizeof(target) - 1) > 0 &&
		    symlinkat(target, root_fd, *path + 1) < 0)
			return bh_fail(err, errno, "link %s", *path);
	}
	return 0;
}

static int write_identity(int root_fd, uid_t uid, gid_t gid, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf users = { 0 };
	bh_auto(bh_buf_free) struct bh_buf groups = { 0 };

	bh_buf_printf(&users,
		      "root:x:0:0::" DO_HOME ":/bin/sh\nnobody:x:65534:65534::/:/bin/false\n");
	bh_buf_printf(&groups, "root:x:0:\ntty:x:5:\nnogroup:x:65534:\n");
	if (uid != 0)
		bh_buf_printf(&users, "sandbox:x:%u:%u::" DO_HOME ":/bin/sh\n", uid, gid);
	if (gid != 0)
		bh_buf_printf(&groups, "sandbox:x:%u:\n", gid);
	if (write_file(root_fd, "etc/passwd", bh_buf_text(&users), err) < 0)
		return bh_err_result(err);
	return write_file(root_fd, "etc/group", bh_buf_text(&groups), err);
}

int do_furnish_root(const char *dir, uid_t uid, gid_t gid, struct bh_err *err)
{
	bh_auto(bh_freep) char *root = do_root_path(dir);
	bh_auto(bh_closep) int root_fd = open(root, O_PATH | O_CLOEXEC);

	if (root_fd < 0)
		return bh_fail(err, errno, "open %s", root);
	if (make_dir(root_fd, "etc", 0755, err) < 0 || copy_links(root_fd, err) < 0 ||
	    write_identity(root_fd, uid, gid, err) < 0)
		return bh_err_result(err);
	return write_file(root_fd, "etc/nsswitch.conf",
			  "passwd: files\ngroup: files\nhosts: files dns\n", err);
}

int do_write_names(const char *dir, struct bh_err *err)
{
	bh_auto(bh_freep) char *root = do_root_path(dir);
	bh_auto(bh_closep) int root_fd = open(root, O_PATH | O_CLOEXEC);
	bh_auto(bh_closep) int etc_fd = bh_make_in_root(root_fd, "/etc", S_IFDIR, err);

	/* The agent catches a query to any address. */
	if (etc_fd < 0 || write_file(etc_fd, "resolv.conf", "nameserver 127.0.0.53\n", err) < 0)
		return bh_err_result(err);
	return write_file(etc_fd, "hosts", "127.0.0.1 localhost " DO_HOSTNAME "\n::1 localhost\n",
			  err);
}
