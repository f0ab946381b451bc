#include "mounts/staging.h"

#include <sched.h>
#include <sys/mount.h>

#include "base/alloc.h"
#include "base/namespace.h"
#include "base/path.h"
#include "mounts/flags.h"
#include "oci/edit.h"

static int make_namespace(void *argument, struct bh_err *err)
{
	bh_auto(bh_closep) int thread_fd = open("/proc/thread-self", O_PATH | O_CLOEXEC);
	struct staging *staging = argument;

	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL) < 0 ||
	    (staging->namespace_fd = openat(thread_fd, "ns/mnt", O_RDONLY | O_CLOEXEC)) < 0)
		return bh_fail(err, errno, "make a mount namespace for the hooks");
	return bh_mounts_read(thread_fd, &staging->at_first, err);
}

int staging_open(const char *root, struct staging *out, struct bh_err *err)
{
	*out = STAGING_NONE;
	out->root = realpath(root, NULL);
	if (!out->root) {
		bh_err_set(err, errno, true, "invalid rootfs: stat %s", root);
		return bh_blame_caller(err);
	}
	return namespace_run(make_namespace, out, err);
}

/* The kernel gives the id of a mount that has gone to the next. */
static bool is_added(const struct staging *staging, const struct bh_mount *mount)
{
	const struct bh_mount *old = bh_mounts_find_id(&staging->at_first, mount->id);
	struct statx top;

	if (!bh_path_within(mount->point, staging->root) || bh_streq(mount->point, staging->root) ||
	    (old && bh_streq(old->point, mount->point)))
		return false;
	return statx(AT_FDCWD, mount->point, AT_SYMLINK_NOFOLLOW, STATX_MNT_ID, &top) == 0 &&
	       top.stx_mnt_id == mount->id;
}

static int find_mounts(void *argument, struct bh_err *err)
{
	bh_auto(bh_closep) int thread_fd = open("/proc/thread-self", O_PATH | O_CLOEXEC);
	struct staging *staging = argument;

	if (setns(staging->namespace_fd, CLONE_NEWNS) < 0)
		return bh_fail(err, errno, "enter the mount namespace of the hooks");
	if (bh_mounts_read(thread_fd, &staging->now, err) < 0)
		return bh_err_result(err);
	staging->added = bh_alloc(staging->now.count, sizeof(size_t));
	for (size_t i = 0; i < staging->now.count; i++)
		if (is_added(staging, &staging->now.items[i]))
			staging->added[staging->added_count++] = i;
	return 0;
}

int staging_find_mounts(struct staging *staging, struct bh_err *err)
{
	return namespace_run(find_mounts, staging, err);
}

void staging_add_binds(const struct staging *staging, Oci__Spec *spec)
{
	for (size_t i = 0; i < staging->added_count; i++) {
		const struct bh_mount *added = &staging->now.items[staging->added[i]];
		bh_auto(bh_freep) char *destination =
			bh_path_relocate(added->point, staging->root, "/");
		Oci__Mount *bind = oci_mount_new("bind", added->point, destination, "rbind");

		mount_flags_impose(bind, mount_flags_of_entry(added));
		oci_add_mount(spec, bind);
	}
}

void staging_close(struct staging *staging)
{
	bh_closep(&staging->namespace_fd);
	bh_mounts_free(&staging->at_first);
	bh_mounts_free(&staging->now);
	free(bh_take(&staging->added));
	free(bh_take(&staging->root));
}
