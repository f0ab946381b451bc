/*
 * Makes a pod's volumes in memory, and the hubs through which mounts propagate. Containers control
 * their contents, so no symlink may lead out.
 */
#include "agent/mounts/volumes.h"

#include <inttypes.h>
#include <sys/mount.h>

#include "agent/mounts/mount.h"
#include "agent/mounts/submounts.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "base/path.h"
#include "protocol/volume.h"
#include "protocol/volume.pb-c.h"

static int open_volume(const Volume__LendRequest *request, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format(VOLUME_DIR "/tmpfs-%" PRIu64, request->volume);
	bh_auto(bh_freep) char *options =
		bh_format("size=%" PRIu64 ",mode=%o,uid=%u,gid=%u", request->size_bytes,
			  request->mode, request->uid, request->gid);
	int fd;

	if (access(path, F_OK) < 0) {
		if (bh_make_dirs(path, 0755, err) < 0)
			return bh_err_result(err);
		if (mount("tmpfs", path, "tmpfs", 0, options) < 0 ||
		    mount(NULL, path, NULL, MS_SHARED, NULL) < 0) {
			bh_err_set(err, errno, true, "mount a tmpfs");
			rmdir(path);
			return bh_err_result(err);
		}
	}
	fd = open(path, O_PATH | O_CLOEXEC);
	return fd < 0 ? bh_fail(err, errno, "open %s", path) : fd;
}

/*
 * Opens a volume's subpath. As under the kubelet, a missing folder gets the volume's owner and
 * mode.
 */
static int open_subpath(int volume_fd, const Volume__LendRequest *request, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1;

	for (const char *end = request->subpath; *end;) {
		bh_auto(bh_freep) char *path = NULL, *handle = NULL;

		end = strchrnul(end + 1, '/');
		path = bh_format("%.*s", (int)(end - request->subpath), request->subpath);
		bh_closep(&fd);
		fd = bh_open_in_root(volume_fd, path, O_PATH);
		if (fd >= 0)
			continue;
		fd = bh_make_in_root(volume_fd, path, S_IFDIR, err);
		if (fd < 0)
			return fd;
		handle = bh_format("/proc/self/fd/%d", fd);
		if (chown(handle, request->uid, request->gid) < 0 ||
		    chmod(handle, request->mode) < 0)
			return bh_fail(err, errno, "set the owner and mode of %s", path);
	}
	return fd < 0 ? bh_refuse(err, EINVAL, "the subpath is empty") : bh_take_fd(&fd);
}

static int bind_subpath(int part_fd, const char *path, bool is_folder, struct bh_err *err)
{
	bh_auto(bh_closep) int root_fd = open("/", O_PATH | O_CLOEXEC);
	bh_auto(bh_closep) int target_fd =
		bh_make_in_root(root_fd, path, is_folder ? S_IFDIR : S_IFREG, err);
	bh_auto(bh_closep) int mount_fd = -1;

	if (target_fd < 0)
		return target_fd;
	mount_fd = open_tree(part_fd, "",
			     OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
	if (mount_fd < 0 || move_mount(mount_fd, "", target_fd, "",
				       MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
		return bh_fail(err, errno, "mount on %s", path);
	return 0;
}

static int handle_lend(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Volume__LendRequest *request = message;
	bh_auto(bh_freep) char *path =
		bh_format(VOLUME_DIR "/%u/%u", request->container, request->slot);
	bh_auto(bh_closep) int volume_fd = open_volume(request, err);
	bh_auto(bh_closep) int part_fd = volume_fd < 0 ? -1 : open_subpath(volume_fd, request, err);
	Volume__LendReply reply = VOLUME__LEND_REPLY__INIT;
	struct stat part;

	if (part_fd < 0)
		return bh_err_result(err);
	if (fstat(part_fd, &part) < 0)
		return bh_fail(err, errno, "stat %s", request->subpath);
	reply.is_folder = S_ISDIR(part.st_mode);
	if (bind_subpath(part_fd, path, reply.is_folder, err) < 0)
		return bh_err_result(err);
	return ttrpc_reply(call, &reply);
}

static int handle_reclaim(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Volume__ReclaimRequest *request = message;
	bh_auto(bh_freep) char *folder = bh_format(VOLUME_DIR "/%u", request->container);
	bh_auto(bh_close_dirp) DIR *slots = bh_open_dir(AT_FDCWD, folder);

	for (struct dirent *slot; slots && (slot = bh_next_entry(slots));) {
		bh_auto(bh_freep) char *path = bh_format("%s/%s", folder, slot->d_name);

		mount(NULL, path, NULL, MS_PRIVATE | MS_REC,
		      NULL); /* or its peers would lose their mounts too */
		/* If it stayed mounted, the volume's files would be removed with the folder. */
		if (umount2(path, MNT_DETACH) < 0 && errno != EINVAL)
			return bh_fail(err, errno, "unmount %s", path);
	}
	return bh_remove_tree(AT_FDCWD, folder, err);
}

/* A job shares our mount namespace. */
static int mount_hub(const void *message, void **reply, struct bh_err *err)
{
	const Volume__Hub *hub = bh_message_copy(message);
	Agent__CreateRequest request = AGENT__CREATE_REQUEST__INIT;
	bh_auto(bh_closep) int root_fd = open("/", O_PATH | O_CLOEXEC);
	Oci__Linux linux_ = OCI__LINUX__INIT;
	Oci__Spec spec = OCI__SPEC__INIT;

	spec.linux_ = &linux_;
	request.spec = &spec;
	request.root_on_disk = true; /* which is to say that the tree's own root is not used */
	request.root_share_path = hub->root_share_path;
	request.mounts = hub->mounts;
	request.n_mounts = hub->n_mounts;
	if (submounts_locate(&request, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < request.n_mounts; i++)
		if (mount_attach(&MOUNT_OF(request.mounts[i]), root_fd, err) < 0)
			return bh_err_result(err);
	return 0;
}

static int handle_add_hub(struct ttrpc_call *call, const void *hub, struct bh_err *err)
{
	return agent_job_answer(call, &(struct agent_job){ mount_hub, hub }, err);
}

static const struct ttrpc_method methods[] = {
	{ "Lend", handle_lend },
	{ "AddHub", handle_add_hub },
	{ "Reclaim", handle_reclaim },
	{ 0 },
};

static const struct ttrpc_service rpc = { .descriptor = &volume__volumes__descriptor,
					  .methods = methods };

const struct agent_service volumes_service = { .rpc = &rpc };
