#include "fs/ops/open.h"

#include <fcntl.h>

#include "fs/locks/lock.h"
#include "fs/nodes/resolve.h"
#include "fs/ops/place.h"
#include "fs/request/acl.h"
#include "fs/request/caller.h"
#include "fs/watch/propagate.h"

/* This is the kernel's __FMODE_EXEC, which is among the flags of an open for execve. */
#define OPEN_TO_EXECUTE 040

/* O_APPEND and O_SYNC are left out: each write says if it appends, and the guest sends fsync. */
int fs_open_flags(uint32_t flags)
{
	return (int)(flags & (O_ACCMODE | O_TRUNC | O_NOATIME));
}

/*
 * Tells whether a handle gets direct I/O. Through its cache, the guest cuts a write in two at the
 * end of a page that it lacks, and another's append can get in between. So appends bypass the
 * cache, as does a writer that opens an existing file and may turn to appending later.
 */
static bool bypasses_cache(const struct fs_server *server, uint32_t flags, bool is_new)
{
	if ((flags & O_ACCMODE) == O_WRONLY)
		return flags & O_APPEND || !(is_new || flags & O_TRUNC);
	return (flags & O_ACCMODE) == O_RDWR && flags & O_APPEND &&
	       server->session.maps_direct_files;
}

int fs_reply_opened(struct fs_server *server, struct fs_request *request, struct fs_node *node,
		    int fd, uint32_t flags, const struct statx *stat)
{
	fs_guard(&server->core);
	struct fs_handle *handle = fs_handle_add(&server->handles, node, fd, flags);
	struct fuse_open_out out = { .fh = handle->id };

	if (!stat || fs_node_renew_version(node, stat))
		out.open_flags |= FOPEN_KEEP_CACHE;
	if (handle->mappable && fs_mapped_open(&server->mappings, node))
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
 * Tells, once, whether a file may have been written through a hard link that nothing watches. The
 * guest must then look it up again, or it would go on with the old size.
 */
static bool changed_unseen(struct fs_server *server, struct fs_node *node, const struct statx *stat)
{
	fs_guard(&server->core);

	if (stat->stx_nlink <= 1 || !node->coherent || node->watch || node->by_name ||
	    node->brief_ms || !node->version || node->version == fs_content_version(stat))
		return false;
	node->version = 0;
	return true;
}

int fs_op_open(struct fs_server *server, struct fs_request *request)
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
		result = fs_open_to_change(server, request, &path) ?: fs_stat(path->fd, "", &stat);
	else
		result = fs_node_open(&server->nodes, node, FS_TO_READ, &path, &stat);
	if (result == 0)
		result = fs_acl_check(request, node, path->fd, access_of(in->flags));
	if (result == 0 && changed_unseen(server, node, &stat))
		return -ESTALE;
	if (result == 0 && in->open_flags & FUSE_OPEN_KILL_SUIDGID)
		result = fs_clear_setid_on_write();
	journal_scope(result == 0 && flags & O_TRUNC
			      ? journal_write(server->recorder.journal, path->fd)
			      : NULL);
	fd = result ?: fs_handle_check_room(&server->handles) ?: fs_reopen(path->fd, flags);
	if (fd < 0)
		return fd;
	if (node->by_name && flags & O_ACCMODE && fs_stat(fd, "", &stat) == 0) {
		fs_guard(&server->core);
		fs_propagate_copy_up(&server->watches, node, &stat);
	}
	result = fs_reply_opened(server, request, node, fd, in->flags, &stat);
	if (flags & O_TRUNC) {
		fs_mapped_erase(&server->mappings, node, 0, UINT64_MAX);
		fs_propagate_write(&server->watches, node, FS_FEED_MODIFY);
	}
	return result;
}

/* Drops a process's record locks. The guest sends this for each close, and no other notice. */
int fs_op_flush(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_flush_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	int result = fs_handle_fd(&server->handles, request->node, in->fh, &fd);

	if (result < 0)
		return result;
	fs_locks_drop_owner(&server->locks, request->node, in->lock_owner);
	if (request->node->mount.local)
		return 0;
	/* A network file system writes back, and reports a full disk, when a descriptor closes. */
	result = fs_result(fcntl(fd->fd, F_DUPFD_CLOEXEC, 0));
	return result < 0 ? result : fs_result(close(result));
}

static struct fs_handle *detach(struct fs_server *server, const struct fs_node *node, uint64_t id)
{
	fs_guard(&server->core);
	struct fs_handle *handle = fs_handle_find(&server->handles, node, id);

	if (handle) {
		fs_handle_remove(&server->handles, handle);
		if (handle->mappable)
			fs_mapped_close(&server->mappings, handle->node);
	}
	return handle;
}

static void free_handle(struct fs_server *server, struct fs_handle *handle)
{
	fs_fd_put(handle->fd);
	fs_locks_release(&server->locks, handle);
	fs_guard(&server->core);
	fs_node_put(&server->nodes, handle->node);
	free(handle);
}

int fs_op_release(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_release_in *in = request->args;
	struct fs_handle *handle;

	handle = detach(server, request->node, in->fh);
	if (!handle)
		return -EBADF;
	free_handle(server, handle);
	if (in->flags & O_ACCMODE)
		fs_propagate_write(&server->watches, request->node, FS_FEED_CLOSE);
	return 0;
}

void fs_release_all(struct fs_server *server)
{
	struct fs_handle *handle;

	for (uint32_t cursor = 0; (handle = fs_ids_next(&server->handles.ids, &cursor));)
		free_handle(server, detach(server, handle->node, handle->id));
}
