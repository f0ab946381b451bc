#include "fs/nodes/handle.h"

#include <fcntl.h>
#include <utlist.h>

#include "base/alloc.h"
#include "fs/nodes/node.h"

void fs_handles_init(struct fs_handles *handles, struct fs_core *core, unsigned open_max)
{
	*handles = (struct fs_handles){ core, .open_max = open_max };
}

void fs_handles_destroy(struct fs_handles *handles)
{
	fs_ids_free(&handles->ids);
}

int fs_handle_check_room(struct fs_handles *handles)
{
	fs_guard(handles->core);
	return handles->open_count < handles->open_max ? 0 : -ENFILE;
}

struct fs_handle *fs_handle_add(struct fs_handles *handles, struct fs_node *node, int fd,
				uint32_t flags)
{
	struct fs_handle *handle = bh_new(struct fs_handle);

	handle->id = fs_ids_add(&handles->ids, handle);
	handle->node = fs_node_get(node);
	handle->fd = fs_fd_new(fd);
	handle->fd->of_handle = true;
	handle->writable = (flags & O_ACCMODE) != O_RDONLY;
	handle->mappable = (flags & O_ACCMODE) == O_RDWR;
	handle->mount = node->names ? node->names->mount.number : 0;
	DL_APPEND(node->handles, handle);
	handles->open_count++;
	return handle;
}

void fs_handle_remove(struct fs_handles *handles, struct fs_handle *handle)
{
	fs_ids_remove(&handles->ids, handle->id);
	DL_DELETE(handle->node->handles, handle);
	handles->open_count--;
}

struct fs_handle *fs_handle_find(struct fs_handles *handles, const struct fs_node *node,
				 uint64_t id)
{
	struct fs_handle *handle = fs_ids_find(&handles->ids, id);

	return handle && handle->node == node ? handle : NULL;
}

int fs_handle_fd(struct fs_handles *handles, const struct fs_node *node, uint64_t id,
		 struct fs_fd **out)
{
	fs_guard(handles->core);
	struct fs_handle *handle = fs_handle_find(handles, node, id);

	if (!handle)
		return -EBADF;
	*out = fs_fd_get(handle->fd);
	return 0;
}
