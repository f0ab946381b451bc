#include "fs/ops/held.h"

#include <fcntl.h>
#include <utlist.h>

#include "fs/hold/folder.h"
#include "fs/nodes/resolve.h"
#include "fs/ops/state.h"

int fs_held_find(void *context, struct fs_node *dir, struct fs_fd *dir_fd, const char *name,
		 struct fs_found *found, struct fs_fd **out)
{
	struct fs_server *server = context;
	bh_auto(fs_folder_close) struct fs_folder folder = { 0 };
	struct fs_site site;

	return fs_folder_open(&server->holding, dir, dir_fd, FS_FOLDER_TO_READ, &folder)
		       ?: fs_folder_resolve(&folder, name, &site)
		       ?: fs_find_at(&server->nodes, dir, site.dir_fd, site.name, found, out);
}

/* Returns a node that had the old file, with a reference. now is NULL if it gets no other. */
static struct fs_node *redirect_node(struct fs_server *server, const struct statx *old,
				     const struct statx *now)
{
	fs_guard(&server->core);
	struct fs_node *node = fs_node_get(fs_node_of_file(&server->nodes, old));

	if (node && now) {
		fs_watch_detach(&server->watches, node);
		fs_node_set_file(&server->nodes, node, now);
	} else if (node) {
		fs_node_unhash(&server->nodes, node); /* the guest marks it as dead for good */
	}
	return node;
}

/* Returns the descriptor that one more reader gave up for the copy's, or NULL. */
static struct fs_fd *redirect_reader(struct fs_server *server, struct fs_node *node,
				     struct fs_fd *copy)
{
	fs_guard(&server->core);
	struct fs_handle *handle;

	DL_FOREACH(node->handles, handle) {
		struct fs_fd *old = handle->fd;

		if (old != copy && !handle->writable) {
			handle->fd = fs_fd_get(copy);
			return old;
		}
	}
	return NULL;
}

/* A program that has the file open must see what is written to the copy. */
static void redirect_readers(struct fs_server *server, struct fs_node *node, int path_fd)
{
	int fd = fs_reopen(path_fd, O_RDONLY);
	bh_auto(fs_fd_putp) struct fs_fd *copy = fd < 0 ? NULL : fs_fd_new(fd);
	struct fs_fd *old;

	if (!copy)
		return;
	copy->of_handle = true;
	while ((old = redirect_reader(server, node, copy)))
		fs_fd_put(old);
}

void fs_held_replace(void *context, const struct statx *old, int fd)
{
	struct fs_server *server = context;
	struct fs_node *node;
	struct statx now;

	if (fd >= 0 && (fs_stat(fd, "", &now) < 0 || now.stx_ino == old->stx_ino))
		return;
	while ((node = redirect_node(server, old, fd >= 0 ? &now : NULL))) {
		if (fd >= 0 && S_ISREG(old->stx_mode))
			redirect_readers(server, node, fd);
		else if (fd >= 0 && fs_is_dir(node))
			fs_watch_attach(&server->watches, node, fd);
		fs_guard(&server->core);
		fs_node_put(&server->nodes, node);
	}
}
