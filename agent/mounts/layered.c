#include "agent/mounts/layered.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "agent/agent.h"
#include "agent/mounts/disk.h"
#include "agent/mounts/mount.h"
#include "base/alloc.h"
#include "base/message.h"
#include "oci/edit.h"

#define UPPER DISK_MOUNT_POINT "/upper"
#define WORK DISK_MOUNT_POINT "/work"

/*
 * The host's files change between starts, so the overlay keeps nothing that refers to their inodes.
 * redirect_dir lets a package manager rename one of their folders.
 */
#define OPTIONS \
	"upperdir=" UPPER ",workdir=" WORK ",index=off,metacopy=off,xino=off,redirect_dir=on"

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
	return mount_create(spec, err);
}
