#include "fs/ops/locate.h"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "fs/nodes/guest_path.h"
#include "fs/nodes/resolve.h"
#include "fs/nodes/superblock.h"
#include "protocol/fs_locate.h"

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
	fs_guard(&server->core);
	fs_node_put(&server->nodes, node);
}

/* Finds a path's file, and makes no nodes on the way. */
static int open_path(struct fs_server *server, const char *path, struct fs_found *found,
		     struct fs_fd **out)
{
	bh_auto(bh_freep) char *parts = bh_strdup(path);
	int result = -ENOENT;
	char *rest;

	*out = fs_fd_get(server->core.root_fd);
	for (char *part = strtok_r(parts, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
		bh_auto(fs_fd_putp) struct fs_fd *dir = bh_take(out);

		result = fs_find_at(&server->nodes, server->nodes.root, dir->fd, part, found, out);
		if (result < 0)
			break;
	}
	return result;
}

/* Rates how much a volume needs ACLs. 0 means that the container's root needs them more. */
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

/* Tells whether a path is one that every container of a pod has, and none uses as shared memory. */
static bool is_pod_file(const char *path)
{
	return bh_streq(path, "/etc/hosts") || bh_streq(path, "/etc/hostname") ||
	       bh_streq(path, "/etc/resolv.conf") || bh_streq(path, "/dev/termination-log");
}

/*
 * Chooses the file system for the main superblock, the only one on which Linux honours ACLs. It is
 * that of the first volume that needs them. A root gets it in a container that has no volume there.
 * The choice is final, because containers must go on sharing a volume's pages and sockets.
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
		if (need > most && !fs_located_has_volume(&server->located, devices[i])) {
			neediest = devices[i];
			most = need;
		}
	}
	atomic_compare_exchange_strong(&server->nodes.mounts.main_device, &none, neediest);
	tree->root_has_main = true;
	for (size_t i = 1; i < tree->count; i++)
		tree->root_has_main &=
			!devices[i] || devices[i] != server->nodes.mounts.main_device;
}

static void assign(const struct tree *tree, size_t index, const struct fs_node *dir,
		   struct fs_found *found)
{
	found->located = true;
	if (index > 0) {
		fs_superblock_assign(&tree->server->nodes.mounts, dir, found);
		return;
	}
	found->mount.device = fs_device_of(&found->stat);
	found->mount.root_has_main = tree->root_has_main;
	found->mount.superblock = tree->root_has_main ? FS_SUPERBLOCK_MAIN : FS_SUPERBLOCK_ROOTS;
}

/* Replaces *node by what a name in it holds. With last, that must be the root of the mount. */
static int descend(const struct tree *tree, size_t index, struct fs_node **node, const char *name,
		   bool last)
{
	struct fs_server *server = tree->server;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	struct fs_node *dir = *node;
	struct fs_found found;
	int result = fs_dir_open(&server->nodes, dir, &fd)
			     ?: fs_find_at(&server->nodes, dir, fd->fd, name, &found, NULL);

	if (result != 0 || (last && !fs_is_mount_root(&found.stat)))
		return result ?: -ENOENT;
	if (last)
		assign(tree, index, dir, &found);
	fs_guard(&server->core);
	result = fs_node_enter(&server->nodes, dir, name, &found, node);
	if (result < 0)
		return result;
	if (last)
		fs_located_add(&server->located, *node, found.stat.stx_mnt_id);
	fs_node_put(&server->nodes, dir);
	return 0;
}

/* Appends a mount's path in the share as the guest has it. */
static int append_path(struct fs_server *server, const struct fs_node *node, struct bh_buf *out)
{
	fs_guard(&server->core);
	char buffer[PATH_MAX], *path;
	int result = fs_guest_path(&server->nodes, node, buffer, &path);

	if (result == 0)
		bh_buf_append(out, path + 1, strlen(path));
	return result;
}

/* Appends a mount's two paths. Fails if another mount hides it, or if it is not served. */
static int locate(const struct tree *tree, size_t index, struct bh_buf *out)
{
	bh_auto(bh_freep) char *parts = bh_strdup(tree->paths[index] + 1);
	const char *inside = index ? tree->paths[index] + strlen(tree->paths[0]) : "/";
	struct fs_server *server = tree->server;
	struct fs_node *node;
	int result = 0;

	fs_lock(&server->core);
	node = fs_node_get(server->nodes.root);
	fs_unlock(&server->core);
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

int fs_op_locate(struct fs_server *server, struct fs_request *request)
{
	bh_auto(tree_close) struct tree tree = { server };
	uint32_t first = bh_read_le32(&request->rest);
	const char *top = bh_read_string(&request->rest);
	struct fs_locations out = { 0 };
	size_t used = 0;

	if (!top)
		return -EINVAL;
	tree.count = fs_mounts_within(&tree.server->nodes.mounts, top, &tree.paths);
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
