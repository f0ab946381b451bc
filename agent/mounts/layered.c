#include "agent/mounts/layered.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "agent/agent.h"
#include "agent/mounts/disk.h"
#include "agent/mounts/mount.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "oci/edit.h"

#define UPPER DISK_MOUNT_POINT "/upper"
#define WORK DISK_MOUNT_POINT "/work"
#define RESERVE "/sys/fs/ext4/vda/reserved_clusters"
#define BLOCKS_TO_MOUNT 64

/*
 * The host's files change between starts, so the overlay keeps nothing that refers to their inodes.
 * redirect_dir lets a package manager rename one of their folders.
 */
#define OPTIONS \
	"upperdir=" UPPER ",workdir=" WORK ",index=off,metacopy=off,xino=off,redirect_dir=on"

/*
 * An overlay that cannot make its work files is read-only, and then nobody could make room. So on a
 * full disk it gets the blocks that ext4 keeps for itself.
 */
static int mount_even_if_full(const Oci__Mount *spec, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf reserve = { 0 };
	struct statvfs disk;
	struct bh_err ignored;
	int fd;

	if (statvfs(DISK_MOUNT_POINT, &disk) < 0 || disk.f_bavail >= BLOCKS_TO_MOUNT ||
	    bh_read_file(AT_FDCWD, RESERVE, BH_KIB, &reserve, &ignored) < 0)
		return mount_create(spec, err);
	bh_write_setting(AT_FDCWD, RESERVE, "0", &ignored);
	fd = mount_create(spec, err);
	bh_write_setting(AT_FDCWD, RESERVE, bh_buf_text(&reserve), &ignored);
	return fd;
}

int layered_mount_root(const Agent__Lower *lower, struct bh_err *err)
{
	bh_auto(bh_freep) char *options =
		bh_format("lowerdir=" AGENT_SHARE "%s," OPTIONS, lower->share_path);
	bh_auto(bh_message_freep) Oci__Mount *spec =
		oci_mount_new("overlay", "overlay", "/", options);

	for (size_t i = 0; i < lower->n_flags; i++)
		bh_strings_add(&spec->options, &spec->n_options, lower->flags[i]);
	if ((mkdir(UPPER, 0755) < 0 && errno != EEXIST) ||
	    (mkdir(WORK, 0700) < 0 && errno != EEXIST))
		return bh_fail(err, errno, "make the folders of the disk");
	return mount_even_if_full(spec, err);
}
