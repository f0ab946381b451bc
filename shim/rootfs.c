#include "rootfs.h"

#include <sched.h>
#include <sys/mount.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "base/namespace.h"
#include "base/path.h"
#include "idmap.h"
#include "mounts/source.h"
#include "oci/id_map.h"
#include "oci/mount.h"

/* Leaves room in the page for the other options. */
#define LAYERS_SIZE_MAX 3072

struct mounting {
	const char *target;
	Oci__Mount *mount;
	struct oci_mount_options options;
};

/* The length of the folder, with its final slash, that all in a list lie beneath. */
static size_t shared_length(const char *list)
{
	size_t length = strcspn(list, ":");

	for (const char *next = list; (next = strchr(next, ':'));) {
		size_t same = 0;

		for (next++; same < length && next[same] == list[same];)
			same++;
		length = same;
	}
	while (length > 0 && list[length - 1] != '/')
		length--;
	return length;
}

char *rootfs_shorten_layers(char *option)
{
	char *list = (char *)bh_skip_prefix(option, "lowerdir="), *out = list, *folder;
	size_t shared = list ? shared_length(list) : 0;

	if (shared == 0)
		return NULL;
	folder = bh_format("%.*s", (int)shared, list);
	while (*list) {
		size_t size = strcspn(list += shared, ":");

		size += list[size] == ':';
		memmove(out, list, size);
		out += size;
		list += size;
	}
	*out = '\0';
	return folder;
}

/* May change the working directory. */
static int parse_options(struct mounting *mounting, struct bh_err *err)
{
	const Oci__Mount *mount = mounting->mount;

	for (size_t i = 0; i < mount->n_options; i++) {
		bh_auto(bh_freep) char *folder = NULL;

		if (bh_streq(mount->options[i], "loop")) /* containerd's own, not the kernel's */
			return bh_refuse(err, ENOSYS, "the option loop is not supported");
		if (strlen(mount->options[i]) > LAYERS_SIZE_MAX)
			folder = rootfs_shorten_layers(mount->options[i]);
		if (folder && chdir(folder) < 0)
			return bh_fail(err, errno, "chdir %s", folder);
	}
	return oci_mount_parse(mount, &mounting->options, err);
}

/* The layers below may be an image's, whose symlinks must not lead out. */
static int find_target(const char *root, const char *path, char **out, struct bh_err *err)
{
	bh_auto(bh_closep) int root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	bh_auto(bh_freep) char *inside = NULL;

	if (root_fd < 0)
		return bh_fail(err, errno, "open %s", root);
	if (bh_resolve_in_root(root_fd, path, &inside, err) < 0)
		return bh_err_result(err);
	*out = bh_format("%s%s", root, inside);
	return 0;
}

static int mount_plainly(void *argument, struct bh_err *err)
{
	struct mounting *mounting = argument;
	const struct oci_mount_options *options = &mounting->options;
	const char *target = mounting->target;
	unsigned long flags;

	if (parse_options(mounting, err) < 0)
		return bh_err_result(err);
	flags = options->bind ? MS_BIND | (options->recursive ? MS_REC : 0) : options->set;
	if (mount(mounting->mount->source, target, mounting->mount->type, flags, options->data) < 0)
		return bh_fail(err, errno, "mount on %s", target);
	if (options->bind && options->set &&
	    mount(NULL, target, NULL, MS_REMOUNT | MS_BIND | options->set, NULL) < 0)
		return bh_fail(err, errno, "remount %s", target);
	return 0;
}

/*
 * Returns a detached mount whose owners are mapped. It is put together in a mount namespace that
 * ends with this thread, so not even a crash leaves the intermediate mounts on the host.
 */
static int prepare_mapped(void *argument, struct bh_err *err)
{
	struct mounting *mounting = argument;
	const Oci__Mount *wanted = mounting->mount;
	bool overlay = bh_streq(wanted->type, "overlay");
	bh_auto(bh_closep) int user_fd =
		oci_user_namespace_new(OCI_UID_MAP(wanted), OCI_GID_MAP(wanted), err);
	int fd;

	if (user_fd < 0)
		return user_fd;
	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL) < 0)
		return bh_fail(err, errno, "make a mount namespace");
	/* The kernel maps an overlay's layers, but not the overlay. */
	if ((overlay && idmap_layers(wanted, user_fd, err) < 0) || mount_plainly(mounting, err) < 0)
		return bh_err_result(err);
	if (!overlay)
		return idmap_clone(mounting->target, mounting->options.recursive, user_fd, err);
	fd = open_tree(AT_FDCWD, mounting->target, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	return fd < 0 ? bh_fail(err, errno, "open %s", mounting->target) : fd;
}

static int mount_mapped(struct mounting *mounting, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = namespace_run(prepare_mapped, mounting, err);

	return fd < 0 ? fd : source_attach(fd, AT_FDCWD, mounting->target, err);
}

static int mount_one(const char *root, const Task__Mount *given, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Mount *wanted = NULL;
	bh_auto(bh_freep) char *target = NULL;
	struct mounting mounting;

	if (find_target(root, given->target, &target, err) < 0 ||
	    idmap_parse(given, &wanted, err) < 0)
		return bh_err_result(err);
	mounting = (struct mounting){ target, wanted };
	if ((wanted->n_uid_mappings ? mount_mapped(&mounting, err)
				    : namespace_run(mount_plainly, &mounting, err)) < 0)
		return bh_err_result(err);
	if (mounting.options.propagation &&
	    mount(NULL, target, NULL, mounting.options.propagation, NULL) < 0)
		return bh_fail(err, errno, "set the propagation of %s", target);
	return 0;
}

int rootfs_mount(const char *bundle, Task__Mount *const *mounts, size_t count, struct bh_err *err)
{
	bh_auto(bh_freep) char *root = bh_format("%s/rootfs", bundle);

	if (count > 0 && bh_make_dirs(root, 0711, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < count; i++) {
		if (mount_one(root, mounts[i], err) < 0)
			return bh_wrap(err, "the rootfs of type \"%s\"", mounts[i]->type);
	}
	return 0;
}

int rootfs_unmount(const char *bundle, struct bh_err *err)
{
	bh_auto(bh_freep) char *root = bh_format("%s/rootfs", bundle);

	while (umount2(root, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
		;
	return errno == EINVAL || errno == ENOENT ? 0 : bh_fail(err, errno, "unmount %s", root);
}
