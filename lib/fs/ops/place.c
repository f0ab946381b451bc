#include "fs/ops/place.h"

#include "fs/hold/change.h"
#include "fs/nodes/resolve.h"
#include "fs/request/acl.h"

int fs_request_other(struct fs_server *server, struct fs_request *request, uint64_t id)
{
	fs_guard(&server->core);
	request->other = fs_node_find(&server->nodes, id);
	return request->other ? 0 : -ESTALE;
}

int fs_place_open(struct fs_server *server, struct fs_request *request, struct fs_node *dir,
		  struct fs_place *out)
{
	out->dir = dir;
	return fs_request_name(request, &out->name) ?: fs_dir_open(&server->nodes, dir, &out->fd);
}

int fs_place_lock(struct fs_server *server, struct fs_place *place)
{
	return fs_folder_open(&server->holding, place->dir, place->fd, FS_FOLDER_TO_CHANGE,
			      &place->folder);
}

int fs_place_open_to_change(struct fs_server *server, struct fs_request *request,
			    struct fs_node *dir, mode_t type, struct fs_place *out)
{
	int result = fs_place_open(server, request, dir, out)
			     ?: fs_acl_check(request, dir, out->fd->fd, W_OK);

	return result
		       ?: fs_protect_check_name(&server->protection, request, out->fd->fd,
						out->name, type) ?: fs_place_lock(server, out);
}

static int open_unrefused(struct fs_server *server, struct fs_request *request, struct fs_fd **out)
{
	/* Protected files are judged by the names that they have now. */
	struct fs_purpose purpose = { .change = true,
				      .current_name =
					      server->protection.rules || server->holding.active };
	struct fs_node *node = request->node;
	int result;

	/* A link cannot cross mounts. */
	if (request->header.opcode == FUSE_LINK) {
		purpose.mount = node->mount.number;
		node = request->other;
	}
	result = fs_node_open(&server->nodes, node, purpose, out, NULL);
	return result ?: fs_protect_check_file(&server->protection, request, (*out)->fd);
}

int fs_open_to_change(struct fs_server *server, struct fs_request *request, struct fs_fd **out)
{
	int result = open_unrefused(server, request, out);

	if (result != 0 || !fs_hold_covers(&server->holding, (*out)->fd))
		return result;
	result = fs_hold_copy(&server->holding, (*out)->fd);
	if (result < 0 && result != -ESTALE) /* another request may have made the copy */
		return result;
	fs_fd_put(bh_take(out));
	result = open_unrefused(server, request, out);
	return result ?: fs_hold_covers(&server->holding, (*out)->fd) ? -ESTALE : 0;
}
