#include "fs/ops/io.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/iov.h"
#include "fs/nodes/resolve.h"
#include "fs/nodes/superblock.h"
#include "fs/ops/place.h"
#include "fs/request/caller.h"
#include "fs/watch/propagate.h"
#include "protocol/fs_write_back.h"

/* One request copies at most this much, since the reply has 32 bits for the size. */
#define COPY_MAX BH_GIB
/*
 * Large writes go to the host in steps, because for each page that tmpfs takes, Linux 6.12 first
 * touches all the pages that are still to come.
 */
#define WRITE_STEP (128 * BH_KIB)

/* Remembers what enters the guest's cache: size bytes from iov, and zeros up to span. */
static void note_cached(struct fs_server *server, const struct fs_request *request,
			const struct iovec *iov, size_t count, size_t start, uint64_t offset,
			size_t size, size_t span)
{
	bh_auto(bh_freep) uint8_t *data = bh_realloc(NULL, 1, FS_CHUNK_SIZE);

	for (size_t done = 0, part; done < span; done += part) {
		size_t filled;

		part = fs_chunk_part(offset + done, span - done);
		filled = bh_min(part, size - bh_min(size, done));
		iov_gather(iov, count, start + done, data, filled);
		memset(data + filled, 0, part - filled);
		fs_mapped_update(&server->mappings, request->node, offset + done, data, part);
	}
}

/* Reads until the buffer is full, since the guest takes a short read for the end of the file. */
int fs_op_read(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_read_in *in = request->args;
	const struct fs_buffers *buffers = request->buffers;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	int result = fs_handle_fd(&server->handles, request->node, in->fh, &fd);

	if (result < 0)
		return result;
	if (in->size > bh_min(request->room, FS_IO_MAX) || in->offset > INT64_MAX - FS_IO_MAX)
		return -EINVAL;
	do {
		struct iovec parts[FS_IOV_MAX];
		size_t done = request->reply_size;
		size_t count = iov_slice(buffers->out, buffers->out_count,
					 sizeof(struct fuse_out_header) + done, in->size - done,
					 parts, FS_IOV_MAX);

		result = fs_result(preadv(fd->fd, parts, (int)count, (off_t)(in->offset + done)));
		request->reply_size += (size_t)bh_max(result, 0);
	} while (result > 0 && request->reply_size < in->size);
	/* A read names a lock owner only if it bypasses the cache. So does a write. */
	if (result >= 0 && request->node->mapped && !(in->read_flags & FUSE_READ_LOCKOWNER))
		note_cached(server, request, buffers->out, buffers->out_count,
			    sizeof(struct fuse_out_header), in->offset, request->reply_size,
			    in->size);
	return bh_min(result, 0);
}

static int reply_written(struct fs_server *server, struct fs_request *request, struct fs_node *node,
			 ssize_t size)
{
	struct fuse_write_out out = { .size = (uint32_t)size };

	if (size < 0)
		return -errno;
	fs_propagate_write(&server->watches, node, FS_FEED_MODIFY);
	return fs_reply(request, &out, sizeof(out));
}

/* Writes a request's data, and returns as write(2) does. An append stays in one piece. */
static ssize_t write_data(struct fs_server *server, struct fs_request *request, int fd,
			  size_t start)
{
	const struct fuse_write_in *in = request->args;
	const struct fs_buffers *buffers = request->buffers;
	bool append = in->flags & O_APPEND;
	size_t step = append ? in->size : WRITE_STEP, done = 0;
	bool cached = !(in->write_flags & FUSE_WRITE_LOCKOWNER);
	ssize_t size;

	if (cached) {
		fs_write_back_prepare_edge(&server->write_backs, request, in->offset);
		fs_write_back_prepare_edge(&server->write_backs, request, in->offset + in->size);
	}
	do {
		struct iovec parts[FS_IOV_MAX];
		size_t count = iov_slice(buffers->in, buffers->in_count, start + done,
					 bh_min(step, in->size - done), parts, FS_IOV_MAX);

		size = pwritev2(fd, parts, (int)count, (off_t)(in->offset + done),
				append ? RWF_APPEND : 0);
		done += (size_t)bh_max(size, 0);
	} while (size == (ssize_t)step && done < in->size);
	if (done && cached && request->node->mapped)
		note_cached(server, request, buffers->in, buffers->in_count, start, in->offset,
			    done, done);
	return done ? (ssize_t)done : size;
}

/* Collects the host's events, which alone tell of its writes to pages that are not remembered. */
static void catch_up(struct fs_server *server, const struct fs_node *node)
{
	fs_guard(&server->core);

	if (fs_mapped_has_overflowed(node))
		fs_watch_collect(&server->watches);
}

/* An append goes to the end of the host's file, wherever the guest takes that to be. */
static uint64_t first_written(const struct fuse_write_in *in)
{
	return in->flags & O_APPEND && !(in->write_flags & FUSE_WRITE_CACHE) ? UINT64_MAX
									     : in->offset;
}

int fs_op_write(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_write_in *in = request->args;
	const size_t start = sizeof(request->header) + sizeof(*in);
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	int result = fs_handle_fd(&server->handles, request->node, in->fh, &fd);

	if (result == 0 && in->write_flags & FUSE_WRITE_KILL_SUIDGID)
		result = fs_clear_setid_on_write();
	if (result < 0)
		return result;
	if (in->size > bh_min(request->header.len - start, FS_IO_MAX) ||
	    in->offset > (uint64_t)INT64_MAX - in->size)
		return -EINVAL;
	journal_scope(journal_write_from(server->recorder.journal, fd->fd, first_written(in)));
	if (!(in->write_flags & FUSE_WRITE_CACHE))
		return reply_written(server, request, request->node,
				     write_data(server, request, fd->fd, start));
	catch_up(server, request->node);
	return fs_write_back(&server->write_backs, request, fd->fd, start)
		       ?: reply_written(server, request, request->node, in->size);
}

/* Gives a handle's descriptor for a request that does not say if its caller has CAP_FSETID. */
static int open_to_fill(struct fs_server *server, struct fs_request *request,
			const struct fs_node *node, uint64_t handle, struct fs_fd **out)
{
	int result = request->header.uid == 0 ? 0 : fs_clear_setid_on_write();

	return result ?: fs_handle_fd(&server->handles, node, handle, out);
}

static uint64_t seek_mapped(struct fs_server *server, const struct fs_node *node, uint64_t offset,
			    bool dirty)
{
	fs_guard(&server->core);
	return fs_mapped_seek(node, offset, dirty);
}

int fs_op_copy_file_range(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_copy_file_range_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *from = NULL;
	bh_auto(fs_fd_putp) struct fs_fd *to = NULL;
	off_t from_offset = (off_t)in->off_in, to_offset = (off_t)in->off_out;
	int result = in->flags ? -EINVAL : fs_request_other(server, request, in->nodeid_out);

	if (result == 0)
		result = fs_handle_fd(&server->handles, request->node, in->fh_in, &from);
	if (result == 0)
		result = open_to_fill(server, request, request->other, in->fh_out, &to);
	if (result != 0)
		return result;
	/* The guest would drop stores that race with the copy. If refused, it copies by itself. */
	if (seek_mapped(server, request->other, in->off_out - in->off_out % FS_PAGE_SIZE, true) !=
	    UINT64_MAX)
		return -EOPNOTSUPP;
	journal_scope(journal_write(server->recorder.journal, to->fd));
	return reply_written(server, request, request->other,
			     copy_file_range(from->fd, &from_offset, to->fd, &to_offset,
					     bh_min(in->len, COPY_MAX), 0));
}

int fs_op_fallocate(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_fallocate_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	int result = open_to_fill(server, request, request->node, in->fh, &fd);

	if (result != 0)
		return result;
	fs_write_back_prepare_edge(&server->write_backs, request, in->offset);
	fs_write_back_prepare_edge(&server->write_backs, request, in->offset + in->length);
	journal_scope(journal_write(server->recorder.journal, fd->fd));
	if (fallocate(fd->fd, (int)in->mode, (off_t)in->offset, (off_t)in->length) < 0)
		return -errno;
	if (in->mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		fs_mapped_erase(&server->mappings, request->node, in->offset,
				in->offset + in->length);
	fs_propagate_write(&server->watches, request->node, FS_FEED_MODIFY);
	return 0;
}

/* These two work as lseek does, but count a page that the guest may have stored into as data. */
static off_t seek_data(struct fs_server *server, const struct fs_request *request, int fd,
		       off_t offset)
{
	uint64_t dirty = seek_mapped(server, request->node, (uint64_t)offset, true);
	off_t data = lseek(fd, offset, SEEK_DATA), limit = data;

	if (data < 0 && errno == ENXIO && dirty != UINT64_MAX)
		limit = lseek(fd, 0, SEEK_END);
	return limit >= 0 && dirty < (uint64_t)limit ? (off_t)dirty : data;
}

static off_t seek_hole(struct fs_server *server, const struct fs_request *request, int fd,
		       off_t offset)
{
	for (;;) {
		off_t hole = lseek(fd, offset, SEEK_HOLE), size;
		uint64_t clean;

		if (hole < 0)
			return hole;
		clean = seek_mapped(server, request->node, (uint64_t)hole, false);
		if (clean == (uint64_t)hole)
			return hole;
		size = lseek(fd, 0, SEEK_END);
		if (size < 0 || clean >= (uint64_t)size)
			return size;
		offset = (off_t)clean;
	}
}

int fs_op_lseek(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_lseek_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	int result = fs_handle_fd(&server->handles, request->node, in->fh, &fd);
	off_t offset;

	if (result < 0 || (in->whence != SEEK_DATA && in->whence != SEEK_HOLE))
		return result ?: -EINVAL;
	offset = (in->whence == SEEK_DATA ? seek_data : seek_hole)(server, request, fd->fd,
								   (off_t)in->offset);
	if (offset < 0)
		return -errno;
	return fs_reply(request, &(struct fuse_lseek_out){ (uint64_t)offset },
			sizeof(struct fuse_lseek_out));
}

static int sync_fd(int fd, const struct fuse_fsync_in *in)
{
	return fs_result(in->fsync_flags & FUSE_FSYNC_FDATASYNC ? fdatasync(fd) : fsync(fd));
}

int fs_op_fsync(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_fsync_in *in = request->args;
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;

	return fs_handle_fd(&server->handles, request->node, in->fh, &fd) ?: sync_fd(fd->fd, in);
}

static int open_dir(struct fs_server *server, struct fs_node *dir)
{
	bh_auto(fs_fd_putp) struct fs_fd *path = NULL;

	return fs_dir_open(&server->nodes, dir, &path)
		       ?: fs_reopen(path->fd, O_RDONLY | O_DIRECTORY);
}

int fs_op_fsyncdir(struct fs_server *server, struct fs_request *request)
{
	bh_auto(bh_closep) int fd = open_dir(server, request->node);

	return fd < 0 ? fd : sync_fd(fd, request->args);
}

static struct fs_node *next_writable_mount(struct fs_server *server, uint64_t superblock,
					   uint32_t *cursor)
{
	fs_guard(&server->core);
	struct fs_node *node;

	while ((node = fs_ids_next(&server->nodes.ids, cursor))) {
		if (fs_is_dir(node) &&
		    (node->mount_root || node->bind_source || node == server->nodes.root) &&
		    !node->mount.read_only && fs_superblock_id(&node->mount) == superblock)
			break;
	}
	return fs_node_get(node);
}

/* Syncs each writable mount of a superblock. The main one can span several file systems. */
int fs_op_syncfs(struct fs_server *server, struct fs_request *request)
{
	struct fs_node *dir;
	int result = 0;

	if (request->header.gid == FS_GID_WRITE_BACK)
		return 0;
	for (uint32_t cursor = 0;
	     (dir = next_writable_mount(server, request->header.nodeid, &cursor));) {
		bh_auto(bh_closep) int fd = open_dir(server, dir);

		if (fd >= 0 && syncfs(fd) < 0)
			result = -errno;
		fs_guard(&server->core);
		fs_node_put(&server->nodes, dir);
	}
	return result;
}
