/* Serves FS_LOCATE: gives each mount of a container its superblock, and says where that puts it. */
#include "protocol/fs_locate.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <utlist.h>

#include "base/alloc.h"
#include "fs/nodes/mount.h"
#include "fs/nodes/resolve.h"
#include "fs/nodes/superblock.h"

/* Keeps a mount's node, which the guest has yet to look up, for as long as the host has the mount.
 */
struct fs_located {
	struct fs_node *node; /* holds a reference */
	uint64_t mount_id;
	struct fs_located *next;
};

/* A container's mounts. The first is its root. */
struct tree {
	struct fs_server *server;
	char **paths; /* in the share, sorted */
	size_t count;
	bool root_has_main;
};

static void tree_close(struct tree *tree)
{
	while (tree->count > 0)
		free(tree->paths[--tree->count]);
	free(tree->paths);
}

static void put_node(struct fs_server *server, struct fs_node *node)
{
	fs_guard(server);
	fs_node_put(server, node);
}

/* Finds a path's file, and makes no nodes on the way. */
static int open_path(struct fs_server *server, const char *path, struct fs_found *found,
		     struct fs_fd **out)
{
	bh_auto(bh_freep) char *parts = bh_strdup(path);
	int result = -ENOENT;
	char *rest;

	*out = fs_fd_get(server->root_fd);
	for (char *part = strtok_r(parts, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
		bh_auto(fs_fd_putp) struct fs_fd *dir = bh_take(out);

		result = fs_find(server, server->root, dir->fd, part, found, out);
		if (result < 0)
			break;
	}
	return result;
}

/* Rates a volume's use for ACLs. With 0, the root has more. */
static unsigned need_for_main(const struct fs_found *found, int fd)
{
	struct statfs info;

	if (getxattr(fs_fd_path(fd).text, "system.posix_acl_access", NULL, 0) > 0 ||
	    getxattr(fs_fd_path(fd).text, "system.posix_acl_default", NULL, 0) > 0)
		return 3;
	if (!S_ISDIR(found->stat.stx_mode) || found->mount.read_only || fstatfs(fd, &info) < 0)
		return 0;
	return info.f_type == TMPFS_MAGIC ? 1 : 2;
}

/* Tells whether a container has a directory of a device already, on another superblock. */
static bool fs_located_has_volume(struct fs_server *server, uint32_t device)
{
	fs_guard(server);
	const struct fs_located *located;

	LL_FOREACH(server->located, located) {
		const struct fs_node *node = located->node;

		if (fs_is_dir(node) && node->mount.device == device &&
		    node->mount.superblock == FS_SUPERBLOCK_VOLUMES)
			return true;
	}
	return false;
}

/* Every container of a pod has these files, and none uses them as shared memory. */
static bool is_pod_file(const char *path)
{
	return bh_streq(path, "/etc/hosts") || bh_streq(path, "/etc/hostname") ||
	       bh_streq(path, "/etc/resolv.conf") || bh_streq(path, "/dev/termination-log");
}

/*
 * Linux honours ACLs on the main superblock alone, so that goes for good to the file system of the
 * first volume that has a use for them. A root gets it in a container that has nothing else there.
 * Containers must meet in a volume's pages and sockets, so a file system never changes over.
 */
static void assign_main(struct tree *tree)
{
	struct fs_server *server = tree->server;
	bh_auto(bh_freep) uint32_t *devices = bh_alloc(tree->count, sizeof(*devices));
	uint32_t neediest = 0, none = 0;
	unsigned most = 0;

	for (size_t i = 1; i < tree->count; i++) {
		bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
		struct fs_found found;
		unsigned need;

		if (is_pod_file(tree->paths[i] + strlen(tree->paths[0])) ||
		    open_path(server, tree->paths[i], &found, &fd) < 0)
			continue;
		devices[i] = fs_device_of(&found.stat);
		need = need_for_main(&found, fd->fd);
		if (need > most && !fs_located_has_volume(server, devices[i])) {
			neediest = devices[i];
			most = need;
		}
	}
	atomic_compare_exchange_strong(&server->main_device, &none, neediest);
	tree->root_has_main = true;
	for (size_t i = 1; i < tree->count; i++)
		tree->root_has_main &= !devices[i] || devices[i] != server->main_device;
}

static void assign(const struct tree *tree, size_t index, const struct fs_node *dir,
		   struct fs_found *found)
{
	found->located = true;
	if (index > 0) {
		fs_superblock_assign(tree->server, dir, found);
		return;
	}
	found->mount.device = fs_device_of(&found->stat);
	found->mount.root_has_main = tree->root_has_main;
	found->mount.superblock = tree->root_has_main ? FS_SUPERBLOCK_MAIN : FS_SUPERBLOCK_ROOTS;
}

/* Locked. */
static void fs_located_add(struct fs_server *server, struct fs_node *node, uint64_t mount_id)
{
	struct fs_located *located;

	LL_FOREACH(server->located, located) {
		if (located->node == node && located->mount_id == mount_id)
			return;
	}
	located = bh_new(struct fs_located);
	*located = (struct fs_located){ fs_node_get(node), mount_id };
	LL_PREPEND(server->located, located);
}

/* Replaces *node by what a name in it holds. With last, that must be the root of the mount. */
static int descend(const struct tree *tree, size_t index, struct fs_node **node, const char *name,
		   bool last)
{
	struct fs_server *server = tree->server;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	struct fs_node *dir = *node;
	struct fs_found found;
	int result =
		fs_dir_open(server, dir, &fd) ?: fs_find(server, dir, fd->fd, name, &found, NULL);

	if (result != 0 || (last && !fs_is_mount_root(&found.stat)))
		return result ?: -ENOENT;
	if (last)
		assign(tree, index, dir, &found);
	fs_guard(server);
	result = fs_node_enter(server, dir, name, &found, node);
	if (result < 0)
		return result;
	if (last)
		fs_located_add(server, *node, found.stat.stx_mnt_id);
	fs_node_put(server, dir);
	return 0;
}

/* Appends a mount's path in the share as the guest has it. */
static int append_path(struct fs_server *server, const struct fs_node *node, struct bh_buf *out)
{
	fs_guard(server);
	char buffer[PATH_MAX], *path;
	int result = fs_guest_path(server, node, buffer, &path);

	if (result == 0)
		bh_buf_append(out, path + 1, strlen(path));
	return result;
}

/* Gives a mount's pair of strings. Fails if another mount hides it, or if it is not served. */
static int locate(const struct tree *tree, size_t index, struct bh_buf *out)
{
	bh_auto(bh_freep) char *parts = bh_strdup(tree->paths[index] + 1);
	const char *inside = index ? tree->paths[index] + strlen(tree->paths[0]) : "/";
	struct fs_server *server = tree->server;
	struct fs_node *node;
	int result = 0;

	fs_lock(server);
	node = fs_node_get(server->root);
	fs_unlock(server);
	for (char *rest = parts; rest && result == 0;) {
		const char *name = strsep(&rest, "/");

		result = descend(tree, index, &node, name, !rest);
	}
	bh_buf_append(out, inside, strlen(inside) + 1);
	if (result == 0)
		result = append_path(server, node, out);
	put_node(server, node);
	return result;
}

int fs_op_locate(struct fs_request *request)
{
	bh_auto(tree_close) struct tree tree = { request->server };
	uint32_t first = bh_read_le32(&request->rest);
	const char *top = bh_read_string(&request->rest);
	struct fs_locations out = { 0 };
	size_t used = 0;

	if (!top)
		return -EINVAL;
	tree.count = fs_mounts_within(tree.server, top, &tree.paths);
	if (!tree.count || !bh_streq(tree.paths[0], top) || bh_streq(top, "/"))
		return -ENOENT;
	assign_main(&tree);
	for (size_t i = first; i < tree.count && !out.next; i++) {
		bh_auto(bh_buf_free) struct bh_buf pair = { 0 };
		int result = locate(&tree, i, &pair);

		if (result < 0 && i == 0)
			return result;
		if (result < 0 || pair.size >= sizeof(out.text))
			continue;
		if (used + pair.size >= sizeof(out.text))
			out.next = (uint32_t)i;
		else
			used = (size_t)((char *)mempcpy(out.text + used, pair.data, pair.size) -
					out.text);
	}
	return fs_reply(request, &(struct fuse_ioctl_out){ 0 }, sizeof(struct fuse_ioctl_out))
		       ?: fs_reply(request, &out, offsetof(struct fs_locations, text) + used + 1);
}

struct fs_node *fs_located_find(const struct fs_server *server, uint32_t mount)
{
	struct fs_located *located;

	LL_SEARCH_SCALAR(server->located, located, node->mount.number, mount);
	return located ? located->node : NULL;
}

void fs_located_prune(struct fs_server *server, const char *mounts)
{
	for (struct fs_located **link = &server->located, *located; (located = *link);) {
		char start[24];

		snprintf(start, sizeof(start), "\n%llu ", (unsigned long long)located->mount_id);
		if (strstr(mounts, start)) {
			link = &located->next;
			continue;
		}
		*link = located->next;
		fs_node_put(server, located->node);
		free(located);
	}
}
