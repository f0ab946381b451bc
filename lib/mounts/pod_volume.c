#include "mounts/pod_volume.h"

#include <linux/magic.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "base/mountinfo.h"
#include "base/path.h"
#include "oci/id_map.h"
#include "protocol/volume.h"

/* In the kubelet's folder for a pod: EMPTY_DIRS/VOLUME, and SUBPATHS/VOLUME/CONTAINER/INDEX. */
#define EMPTY_DIRS "/volumes/kubernetes.io~empty-dir/"
#define SUBPATHS "/volume-subpaths/"

bool pod_volume_is_empty_dir(const char *path)
{
	return strstr(path, EMPTY_DIRS) != NULL;
}

/* Returns the path of the volume that a mount may be part of, or NULL. The caller frees it. */
static char *whole_volume(const Oci__Mount *mount)
{
	const char *source = mount->source ?: "", *part = strstr(source, SUBPATHS);
	const char *name = part ? part + strlen(SUBPATHS) : NULL;

	if (name)
		return bh_format("%.*s" EMPTY_DIRS "%.*s", (int)(part - source), source,
				 (int)strcspn(name, "/"), name);
	if (strstr(source, EMPTY_DIRS))
		return bh_strdup(source);
	if (bh_streq(mount->destination, "/dev/shm") && bh_streq(strrchr(source, '/'), "/shm") &&
	    (strstr(source, "/sandboxes/") || strstr(source, "/userdata/")))
		return bh_strdup(source); /* containerd's and CRI-O's, and not the node's */
	return NULL;
}

static bool stat_mount(const char *path, struct statx *out)
{
	return statx(AT_FDCWD, path, 0, STATX_BASIC_STATS | STATX_MNT_ID, out) == 0 &&
	       (out->stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

/* Finds the folder of its file system that a bind shows. The caller frees *out. */
static int find_subpath(uint64_t mount_id, char **out, struct bh_err *err)
{
	bh_auto(bh_closep) int proc_fd = open("/proc/self", O_PATH | O_CLOEXEC);
	bh_auto(bh_mounts_free) struct bh_mounts mounts = { 0 };
	const struct bh_mount *mount;

	if (bh_mounts_read(proc_fd, &mounts, err) < 0)
		return bh_err_result(err);
	mount = bh_mounts_find_id(&mounts, mount_id);
	if (!mount)
		return bh_refuse(err, ESTALE, "it is no longer mounted");
	*out = bh_strdup(mount->root);
	return 0;
}

/*
 * Fills in *out and returns 1 if the mount is of a volume in memory. The caller frees the subpath.
 */
static int describe(const Oci__Mount *mount, Volume__LendRequest *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *whole = whole_volume(mount);
	struct statx volume, part;
	struct statfs fs;

	if (!whole || !stat_mount(whole, &volume) || !stat_mount(mount->source, &part) ||
	    statfs(whole, &fs) < 0 || fs.f_type != TMPFS_MAGIC)
		return 0;
	out->volume = makedev(volume.stx_dev_major, volume.stx_dev_minor);
	if (out->volume != makedev(part.stx_dev_major, part.stx_dev_minor))
		return 0;
	out->size_bytes = fs.f_blocks * (uint64_t)fs.f_bsize;
	out->mode = volume.stx_mode & ALLPERMS;
	out->uid = oci_outer_id(OCI_UID_MAP(mount), volume.stx_uid);
	out->gid = oci_outer_id(OCI_GID_MAP(mount), volume.stx_gid);
	return find_subpath(part.stx_mnt_id, &out->subpath, err) ?: 1;
}

/* Drops a mount's id mappings. The guest's tmpfs is made with the mapped owner already. */
static void drop_mappings(Oci__Mount *mount)
{
	size_t kept = 0;

	while (mount->n_uid_mappings)
		bh_message_free(mount->uid_mappings[--mount->n_uid_mappings]);
	while (mount->n_gid_mappings)
		bh_message_free(mount->gid_mappings[--mount->n_gid_mappings]);
	for (size_t i = 0; i < mount->n_options; i++) {
		if (bh_streq(mount->options[i], "idmap") || bh_streq(mount->options[i], "ridmap"))
			free(mount->options[i]);
		else
			mount->options[kept++] = mount->options[i];
	}
	mount->n_options = kept;
}

static int lend(struct agent_client *agent, Volume__LendRequest *request, Oci__Mount *mount,
		struct bh_err *err)
{
	bool is_folder = false;
	int result = agent_lend_volume(agent, request, &is_folder, err);

	free(bh_take(&request->subpath));
	if (result < 0)
		return result;
	drop_mappings(mount);
	free(mount->source);
	mount->source = bh_format(VOLUME_DIR "/%u/%u%s", request->container, request->slot,
				  is_folder ? "/" : "");
	return 0;
}

int pod_volumes_lend(struct agent_client *agent, uint32_t container, Oci__Spec *spec, bool *lent,
		     struct bh_err *err)
{
	Volume__LendRequest request = VOLUME__LEND_REQUEST__INIT;

	request.container = container;
	for (; request.slot < spec->n_mounts; request.slot++) {
		Oci__Mount *mount = spec->mounts[request.slot];
		int result = describe(mount, &request, err);

		*lent |= result > 0;
		if (result < 0 || (result > 0 && lend(agent, &request, mount, err) < 0))
			return bh_wrap(err, "the volume in memory at %s", mount->destination);
	}
	return 0;
}
