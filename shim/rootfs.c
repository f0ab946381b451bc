#include "rootfs.h"

#include <sys/mount.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "base/path.h"
#include "oci/mount.h"
#include "sandbox/namespace.h"

/* Leaves room in the page for the other options. */
#define LAYERS_SIZE_MAX 3072

struct mounting {
	const char *root;
	const Task__Mount *mount;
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

/* These are for containerd's own mount code, not for the kernel. */
static int refuse_foreign(const char *option, struct bh_err *err)
{
	if (bh_skip_prefix(option, "uidmap=") || bh_skip_prefix(option, "gidmap=") ||
	    bh_streq(option, "loop"))
		return bh_refuse(err, ENOSYS, "the option %s is not supported", option);
	return 0;
}

/* May change the working directory. */
static int parse_options(const Task__Mount *given, struct oci_mount_options *out,
			 struct bh_err *err)
{
	bh_auto(bh_message_freep) Task__Mount *copy = bh_message_copy(given);
	Oci__Mount mount = OCI__MOUNT__INIT;

	for (size_t i = 0; i < copy->n_options; i++) {
		bh_auto(bh_freep) char *folder = NULL;

		if (refuse_foreign(copy->options[i], err) < 0)
			return bh_err_result(err);
		if (strlen(copy->options[i]) > LAYERS_SIZE_MAX)
			folder = rootfs_shorten_layers(copy->options[i]);
		if (folder && chdir(folder) < 0)
			return bh_fail(err, errno, "chdir %s", folder);
	}
	mount.type = copy->type;
	mount.n_options = copy->n_options;
	mount.options = copy->options;
	return oci_mount_parse(&mount, out, err);
}

/* The layers below may be an image's, whose symlinks must not lead out. */
static int find_target(const struct mounting *mounting, char **out, struct bh_err *err)
{
	bh_auto(bh_closep) int root_fd = open(mounting->root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	bh_auto(bh_freep) char *inside = NULL;

	if (root_fd < 0)
		return bh_fail(err, errno, "open %s", mounting->root);
	if (bh_resolve_in_root(root_fd, mounting->mount->target, &inside, err) < 0)
		return bh_err_result(err);
	*out = bh_format("%s%s", mounting->root, inside);
	return 0;
}

static int mount_one(void *argument, struct bh_err *err)
{
	const struct mounting *mounting = argument;
	const Task__Mount *given = mounting->mount;
	bh_auto(bh_freep) char *target = NULL;
	struct oci_mount_options options;
	unsigned long flags;

	if (find_target(mounting, &target, err) < 0 || parse_options(given, &options, err) < 0)
		return bh_err_result(err);
	flags = options.bind ? MS_BIND | (options.recursive ? MS_REC : 0) : options.set;
	if (mount(given->source, target, given->type, flags, options.data) < 0)
		return bh_fail(err, errno, "mount on %s", target);
	if (options.bind && options.set &&
	    mount(NULL, target, NULL, MS_REMOUNT | MS_BIND | options.set, NULL) < 0)
		return bh_fail(err, errno, "remount %s", target);
	if (options.propagation && mount(NULL, target, NULL, options.propagation, NULL) < 0)
		return bh_fail(err, errno, "set the propagation of %s", target);
	return 0;
}

int rootfs_mount(const char *bundle, Task__Mount *const *mounts, size_t count, struct bh_err *err)
{
	bh_auto(bh_freep) char *root = bh_format("%s/rootfs", bundle);

	if (count > 0 && bh_make_dirs(root, 0711, err) < 0)
		return bh_err_own(err);
	for (size_t i = 0; i < count; i++) {
		if (namespace_run(mount_one, &(struct mounting){ root, mounts[i] }, err) < 0) {
			bh_err_prepend(err, "the rootfs of type \"%s\"", mounts[i]->type);
			return bh_err_own(err);
		}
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
