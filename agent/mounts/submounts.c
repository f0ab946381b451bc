#include "agent/mounts/submounts.h"

#include <linux/magic.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include "agent/agent.h"
#include "agent/boot/boot.h"
#include "agent/mounts/mount.h"
#include "base/alloc.h"
#include "base/message.h"
#include "base/mountinfo.h"
#include "base/path.h"
#include "base/process.h"
#include "protocol/fs_feed.h"
#include "protocol/fs_locate.h"
#include "protocol/volume.h"

/* The binds that this process has added to its copy of a request. */
static const Agent__Mount **added;
static size_t added_count;

static void replace(char **field, const char *text)
{
	free(*field);
	*field = bh_strdup(text);
}

static bool is_remount(const Oci__Mount *spec)
{
	for (size_t i = 0; i < spec->n_options; i++)
		if (bh_streq(spec->options[i], "remount"))
			return true;
	return false;
}

/* Counts the mounts up to the last one that a path lies in. Returns 0 if it lies in the root. */
static size_t count_to_parent(const Agent__CreateRequest *request, const char *path)
{
	size_t count = request->n_mounts;

	while (count > 0 && (is_remount(request->mounts[count - 1]->spec) ||
			     !bh_path_within(path, request->mounts[count - 1]->spec->destination)))
		count--;
	return count;
}

static bool is_masked(const Oci__Linux *config, const char *path)
{
	for (size_t i = 0; i < config->n_masked_paths; i++)
		if (bh_path_within(path, config->masked_paths[i]))
			return true;
	return false;
}

/* Returns a bind with the root's options, which are the flags of its remount. */
static Agent__Mount *bind_like_root(const Agent__CreateRequest *request)
{
	const Oci__Mount *first = request->n_mounts ? request->mounts[0]->spec : NULL;
	Agent__Mount *mount = bh_message_new(&agent__mount__descriptor);
	Oci__Mount *spec = mount->spec = bh_message_new(&oci__mount__descriptor);

	spec->type = bh_strdup("bind");
	for (size_t i = 0; first && bh_streq(first->destination, "/") && i < first->n_options; i++)
		if (!bh_streq(first->options[i], "remount"))
			bh_strings_add(&spec->options, &spec->n_options, first->options[i]);
	return mount;
}

/*
 * Inserts a bind right after its parent mount, which is at index at - 1. A bind in the root goes
 * after the root's remount.
 */
static void insert_bind(Agent__CreateRequest *request, size_t at, const char *path,
			const char *source)
{
	Agent__Mount *mount =
		at ? bh_message_copy(request->mounts[at - 1]) : bind_like_root(request);

	replace(&mount->spec->destination, path);
	replace(&mount->share_path, source);
	if (!at && request->n_mounts && bh_streq(request->mounts[0]->spec->destination, "/"))
		at = 1;
	request->mounts = bh_realloc(request->mounts, request->n_mounts + 1, sizeof(void *));
	memmove(&request->mounts[at + 1], &request->mounts[at],
		(request->n_mounts++ - at) * sizeof(void *));
	request->mounts[at] = mount;
	added = bh_realloc(added, added_count + 1, sizeof(void *));
	added[added_count++] = mount;
}

/*
 * Opens a submount in the agent's mount namespace, which makes the superblock that all containers
 * share.
 */
static int make_superblock(const char *source, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format(AGENT_SHARE "%s", source);
	bh_auto(bh_closep) int fd = open(path, O_PATH | O_CLOEXEC);

	return fd < 0 ? bh_fail(err, errno, "open %s", path) : 0;
}

static int take_location(Agent__CreateRequest *request, const char *path, const char *source,
			 struct bh_err *err)
{
	size_t count = count_to_parent(request, path);
	Agent__Mount *parent = count ? request->mounts[count - 1] : NULL;

	if (!parent && request->root_on_disk)
		return 0;
	if (bh_streq(path, "/"))
		replace(&request->root_share_path, source);
	else if (parent && !(parent->share_path && mount_is_bind(parent->spec)))
		return 0; /* the guest mounts its own there */
	else if (parent && bh_streq(parent->spec->destination, path))
		replace(&parent->share_path, source);
	else if (is_masked(request->spec->linux_, path))
		return 0;
	else
		insert_bind(request, count, path, source);
	return make_superblock(source, err) < 0 ? bh_wrap(err, "find the host's mount at %s", path)
						: 0;
}

int submounts_locate(Agent__CreateRequest *request, struct bh_err *err)
{
	bh_auto(bh_closep) int share_fd = open(AGENT_SHARE, O_RDONLY | O_CLOEXEC);
	bh_auto(bh_freep) char *top = bh_strdup(request->root_share_path);
	struct fs_locations locations = { 0 };

	do {
		struct bh_reader text = { (uint8_t *)locations.text, sizeof(locations.text) };
		const char *path, *source;

		strncpy(locations.text, top, sizeof(locations.text) - 1);
		if (ioctl(share_fd, FS_LOCATE, &locations) < 0)
			return bh_fail(err, errno, "locate the container's mounts in the share");
		while ((path = bh_read_string(&text)) && *path && (source = bh_read_string(&text)))
			if (take_location(request, path, source, err) < 0)
				return bh_err_result(err);
	} while (locations.next);
	return 0;
}

/* Turns flags of statfs into those of mount_setattr. */
static uint64_t restrictions_of(uint64_t flags)
{
	return (flags & ST_RDONLY ? MOUNT_ATTR_RDONLY : 0) |
	       (flags & ST_NOSUID ? MOUNT_ATTR_NOSUID : 0) |
	       (flags & ST_NODEV ? MOUNT_ATTR_NODEV : 0) |
	       (flags & ST_NOEXEC ? MOUNT_ATTR_NOEXEC : 0) |
	       (flags & ST_NOSYMFOLLOW ? MOUNT_ATTR_NOSYMFOLLOW : 0);
}

/*
 * Attaches mount_fd at path beneath root. It must not ask the file server about the target, which
 * can be a stub that is waiting for this call.
 */
static bool attach_in(const char *root, const char *path, int mount_fd, uint32_t flags)
{
	const int quietly = AT_EMPTY_PATH | AT_STATX_DONT_SYNC;
	bh_auto(bh_freep) char *dir = strndup(path, (size_t)(strrchr(path, '/') - path + 1));
	bh_auto(bh_closep) int root_fd = open(root, O_PATH | O_CLOEXEC);
	bh_auto(bh_closep) int dir_fd = bh_open_in_root(root_fd, dir, O_PATH);
	bh_auto(bh_closep) int fd = openat(dir_fd, path + strlen(dir), O_PATH | O_NOFOLLOW);
	struct mount_attr attributes = { 0 };
	struct statx source, target;
	struct statfs parent;

	if (statx(mount_fd, "", quietly, STATX_INO, &source) < 0 ||
	    statx(fd, "", quietly, STATX_INO, &target) < 0 || target.stx_ino != source.stx_ino ||
	    target.stx_attributes & STATX_ATTR_MOUNT_ROOT || fstatfs(dir_fd, &parent) < 0 ||
	    parent.f_type != FUSE_SUPER_MAGIC)
		return false;
	attributes.attr_set = restrictions_of(flags | (uint64_t)parent.f_flags);
	return mount_setattr(mount_fd, "", AT_EMPTY_PATH, &attributes, sizeof(attributes)) == 0 &&
	       move_mount(mount_fd, "", fd, "",
			  MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

static bool enter_and_attach(pid_t pid, const char *source, const char *path, uint32_t flags)
{
	bh_auto(bh_freep) char *namespace = bh_format("/proc/%d/ns/mnt", pid);
	bh_auto(bh_closep) int namespace_fd = open(namespace, O_RDONLY | O_CLOEXEC);
	struct bh_err ignored;
	bh_auto(bh_closep) int mount_fd = mount_clone_shared(source, &ignored);

	/* A container that is still being built has its root at GUEST_STAGE. */
	return mount_fd >= 0 && setns(namespace_fd, CLONE_NEWNS) == 0 &&
	       (attach_in("/", path, mount_fd, flags) ||
		attach_in(GUEST_STAGE, path, mount_fd, flags));
}

/*
 * Attaches a path of the share in the mount namespace of pid, with its parent's restrictions and
 * those in flags.
 */
static void attach(pid_t pid, const char *source, const char *path, uint32_t flags)
{
	bh_auto(bh_closep) int pidfd = -1;
	pid_t child = bh_clone(0, &pidfd);

	if (child == 0)
		_exit(!enter_and_attach(pid, source, path, flags));
	if (child > 0)
		bh_process_reap(pidfd);
}

void submounts_attach(const struct fs_feed_mount *mount)
{
	const char *path = strchr(mount->paths, '\0') + 1;

	/* From a hub, the mount propagates to the thread's container. */
	attach(bh_path_within(path, VOLUME_DIR) ? 1 : (pid_t)mount->pid, mount->paths, path,
	       mount->flags);
}

void submounts_attach_added(pid_t pid)
{
	for (size_t i = 0; i < added_count; i++)
		attach(pid, added[i]->share_path, added[i]->spec->destination, 0);
}
