#include "fs/nodes/handle.h"

#include <fcntl.h>
#include <utlist.h>

#include "base/alloc.h"
#include "fs/feed/feed.h"
#include "fs/locks/lock.h"
#include "fs/mappings/mapped.h"
#include "fs/nodes/resolve.h"
#include "fs/ops/attr.h"
#include "fs/ops/ops.h"
#include "fs/request/acl.h"
#include "fs/request/caller.h"

/* The kernel's __FMODE_EXEC, among the flags of an open for execve. */
#define OPEN_TO_EXECUTE 040

/* Each write says whether it appends, and the guest follows a synchronous one with an fsync. */
int fs_open_flags(uint32_t flags)
{
	return (int)(flags & (O_ACCMODE | O_TRUNC | O_NOATIME));
}

int fs_handle_check_room(struct fs_server *server)
{
	fs_guard(server);
	return server->open_count < server->open_max ? 0 : -ENFILE;
}

/* Locked. Whether the pages that the guest has of a file are still good. From now on they are. */
static bool fs_node_renew_version(struct fs_node *node, const struct statx *stat)
{
	uint32_t version = fs_content_version(stat);
	bool same = node->version == version || (node->version && node->written && node->coherent);

	node->version = version;
	node->written = false;
	return same;
}

/*
 * Through its cache, the guest cuts a write in two at the end of a page that it lacks, and
 * another's append can get in between. So appends bypass the cache, as does a writer that joins a
 * file and may turn to appending later.
 */
static bool bypasses_cache(const struct fs_server *server, uint32_t flags, bool is_new)
{
	if ((flags & O_ACCMODE) == O_WRONLY)
		return flags & O_APPEND || !(is_new || flags & O_TRUNC);
	return (flags & O_ACCMODE) == O_RDWR && flags & O_APPEND && server->maps_direct_files;
}

int fs_reply_opened(struct fs_request *request, struct fs_node *node, int fd, uint32_t flags,
		    const struct statx *stat)
{
	struct fs_server *server = request->server;
	struct fs_handle *handle = bh_new(struct fs_handle);
	struct fuse_open_out out = { 0 };
	fs_guard(server);

	handle->id = out.fh = fs_ids_add(&server->handles, handle);
	handle->node = fs_node_get(node);
	handle->fd = fs_fd_new(fd);
	handle->fd->of_handle = true;
	handle->writable = (flags & O_ACCMODE) != O_RDONLY;
	handle->mount = node->names ? node->names->mount.number : 0;
	DL_APPEND(node->handles, handle);
	server->open_count++;
	if (!stat || fs_node_renew_version(node, stat))
		out.open_flags |= FOPEN_KEEP_CACHE;
	handle->mappable = (flags & O_ACCMODE) == O_RDWR;
	if (handle->mappable && fs_mapped_open(server, node))
		out.open_flags &= ~FOPEN_KEEP_CACHE;
	if (bypasses_cache(server, flags, !stat))
		out.open_flags |= FOPEN_DIRECT_IO;
	return fs_reply(request, &out, sizeof(out));
}

static unsigned access_of(uint32_t flags)
{
	if (flags & OPEN_TO_EXECUTE)
		return X_OK;
	return ((flags & O_ACCMODE) != O_WRONLY ? R_OK : 0) |
	       (flags & (O_ACCMODE | O_TRUNC) ? W_OK : 0);
}

/*
 * Tells, once, whether a file may have been written through a link that it got out of our sight.
 * The guest must then look it up again, or it would go on with the old size.
 */
static bool changed_unseen(struct fs_server *server, struct fs_node *node, const struct statx *stat)
{
	fs_guard(server);

	if (stat->stx_nlink <= 1 || !node->coherent || node->watch || node->by_name ||
	    node->brief_ms || !node->version || node->version == fs_content_version(stat))
		return false;
	node->version = 0;
	return true;
}

int fs_op_open(struct fs_request *request)
{
	const struct fuse_open_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *path = NULL;
	int flags = fs_open_flags(in->flags);
	struct fs_node *node = request->node;
	struct statx stat;
	int fd, result;

	if (!S_ISREG(node->identity.type))
		return fs_is_dir(node) ? -EISDIR : -EPERM;
	if (atomic_exchange(&node->superseded, false))
		return -ESTALE;
	if (flags & (O_ACCMODE | O_TRUNC))
		result = fs_open_to_change(request, &path) ?: fs_stat(path->fd, "", &stat);
	else
		result = fs_node_open(request->server, node, FS_TO_READ, &path, &stat);
	if (result == 0)
		result = fs_acl_check(request, node, path->fd, access_of(in->flags));
	if (result == 0 && changed_unseen(request->server, node, &stat))
		return -ESTALE;
	if (result == 0 && in->open_flags & FUSE_OPEN_KILL_SUIDGID)
		result = fs_clear_setid_on_write();
	fd = result ?: fs_handle_check_room(request->server) ?: fs_reopen(path->fd, flags);
	if (fd < 0)
		return fd;
	if (node->by_name && flags & O_ACCMODE && fs_stat(fd, "", &stat) == 0) {
		fs_guard(request->server);
		fs_propagate_copy_up(request->server, node, &stat);
	}
	result = fs_reply_opened(request, node, fd, in->flags, &stat);
	if (flags & O_TRUNC) {
		fs_mapped_erase(request->server, node, 0, UINT64_MAX);
		fs_propagate_write(request->server, node, FS_FEED_MODIFY);
	}
	return result;
}

struct fs_handle *fs_handle_find(struct fs_server *server, const struct fs_node *node, uint64_t id)
{
	struct fs_handle *handle = fs_ids_find(&server->handles, id);

	return handle && handle->node == node ? handle : NULL;
}

int fs_handle_fd(struct fs_request *request, const struct fs_node *node, uint64_t id,
		 struct fs_fd **out)
{
	fs_guard(request->server);
	struct fs_handle *handle = fs_handle_find(request->server, node, id);

	if (!handle)
		return -EBADF;
	*out = fs_fd_get(handle->fd);
	return 0;
}

/* The guest sends this for each close. Nothing else says when a process's record locks are to go.
 */
int fs_op_flush(struct fs_request *request)
{
	const struct fuse_flush_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	int result = fs_handle_fd(request, request->node, in->fh, &fd);

	if (result < 0)
		return result;
	fs_locks_drop_owner(request->server, request->node, in->lock_owner);
	if (request->node->mount.local)
		return 0;
	/* A network file system writes back, and reports a full disk, when a descriptor closes. */
	result = fs_result(fcntl(fd->fd, F_DUPFD_CLOEXEC, 0));
	return result < 0 ? result : fs_result(close(result));
}

static struct fs_handle *detach(struct fs_server *server, const struct fs_node *node, uint64_t id)
{
	fs_guard(server);
	struct fs_handle *handle = fs_handle_find(server, node, id);

	if (handle) {
		fs_ids_remove(&server->handles, id);
		DL_DELETE(handle->node->handles, handle);
		server->open_count--;
		if (handle->mappable)
			fs_mapped_close(server, handle->node);
	}
	return handle;
}

static void free_handle(struct fs_server *server, struct fs_handle *handle)
{
	fs_fd_put(handle->fd);
	fs_locks_release(server, handle);
	fs_guard(server);
	fs_node_put(server, handle->node);
	free(handle);
}

int fs_op_release(struct fs_request *request)
{
	const struct fuse_release_in *in = request->args;
	struct fs_handle *handle;

	handle = detach(request->server, request->node, in->fh);
	if (!handle)
		return -EBADF;
	free_handle(request->server, handle);
	if (in->flags & O_ACCMODE)
		fs_propagate_write(request->server, request->node, FS_FEED_CLOSE);
	return 0;
}

static struct fs_node *next_incoherent(struct fs_server *server, uint32_t *cursor,
				       struct fs_fd **fd)
{
	fs_guard(server);
	struct fs_handle *handle;

	while ((handle = fs_ids_next(&server->handles, cursor))) {
		if (!handle->node->coherent && handle == handle->node->handles) {
			*fd = fs_fd_get(handle->fd);
			return fs_node_get(handle->node);
		}
	}
	return NULL;
}

bool fs_handles_poll(struct fs_server *server)
{
	struct fs_node *node;
	struct fs_fd *fd;
	uint32_t cursor = 0;
	bool any = false;

	while ((node = next_incoherent(server, &cursor, &fd))) {
		struct statx stat;
		int result = fs_stat(fd->fd, "", &stat);

		fs_fd_put(fd);
		fs_guard(server);
		if (result == 0 && !fs_node_renew_version(node, &stat))
			fs_changes_add_file(server, node, FS_FEED_DATA);
		fs_node_put(server, node);
		any = true;
	}
	return any;
}

void fs_handles_clear(struct fs_server *server)
{
	struct fs_handle *handle;

	for (uint32_t cursor = 0; (handle = fs_ids_next(&server->handles, &cursor));)
		free_handle(server, detach(server, handle->node, handle->id));
}
