#include "mounts/share.h"

#include <sched.h>
#include <sys/mount.h>

#include "base/namespace.h"
#include "base/path.h"
#include "mounts/source.h"

struct publication {
	struct vm *vm;
	struct share_part *parts;
	size_t count;
};

int share_enter(struct vm *vm, struct bh_err *err)
{
	if (setns(vm_mount_namespace_fd(vm), CLONE_NEWNS) < 0)
		return bh_fail(err, errno, "enter the VM's mount namespace");
	return 0;
}

int share_make_folder(struct vm *vm, const char *path, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = bh_make_in_root(vm_share_fd(vm), path, S_IFDIR, err);

	return bh_min(fd, 0);
}

/* Removing a mount point from outside its namespace detaches the mounts on it. */
bool share_remove_folder(struct vm *vm, const char *path)
{
	return unlinkat(vm_share_fd(vm), path + 1, AT_REMOVEDIR) == 0;
}

static int publish(void *argument, struct bh_err *err)
{
	const struct publication *all = argument;

	umask(022);
	if (share_enter(all->vm, err) < 0)
		return bh_err_result(err);
	for (struct share_part *part = all->parts; part < all->parts + all->count; part++) {
		if (share_make_folder(all->vm, part->path, err) < 0 ||
		    source_attach(part->fd, AT_FDCWD, part->path, err) < 0)
			return bh_wrap(err, "share %s with the VM", part->path);
		bh_closep(&part->fd);
	}
	return 0;
}

int share_publish(struct vm *vm, struct share_part *parts, size_t count, struct bh_err *err)
{
	return namespace_run(publish, &(struct publication){ vm, parts, count }, err);
}

int share_read_only(struct vm *vm, const char *host_path, const char *path, struct bh_err *err)
{
	struct share_part part = { (char *)path, source_clone(AT_FDCWD, host_path, false,
							      MOUNT_ATTR_RDONLY, err) };
	int result = part.fd < 0 ? bh_wrap(err, "%s", host_path) : share_publish(vm, &part, 1, err);

	bh_closep(&part.fd);
	return result;
}
