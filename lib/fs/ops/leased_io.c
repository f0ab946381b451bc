#include "fs/ops/leased_io.h"

#include "base/iov.h"
#include "fs/locks/lease.h"
#include "fs/ops/io.h"

int fs_op_read_leased(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_read_in *in = request->args;
	const struct fs_buffers *buffers = request->buffers;
	struct iovec parts[FS_IOV_MAX];
	uint32_t magic = 0;
	int result;

	if (!request->node->lease || in->offset != 0)
		return fs_op_read(server, request);
	bh_guard(&server->locks.leases_lock);
	result = fs_op_read(server, request);
	if (result < 0 || !fs_lease_hides_magic(request->node) ||
	    request->reply_size < sizeof(magic))
		return result;
	iov_slice(buffers->out, buffers->out_count, sizeof(struct fuse_out_header), sizeof(magic),
		  parts, FS_IOV_MAX);
	memcpy(&magic, parts[0].iov_base, parts[0].iov_len);
	if (magic == LMDB_MAGIC_LEASED)
		memcpy(parts[0].iov_base, &(uint32_t){ LMDB_MAGIC }, parts[0].iov_len);
	return 0;
}

/* Serves a write from offset 0, and stores LMDB_MAGIC_LEASED if it starts with LMDB_MAGIC. */
static int write_header(struct fs_server *server, struct fs_request *request)
{
	const size_t start = sizeof(request->header) + sizeof(struct fuse_write_in);
	const struct fs_buffers *buffers = request->buffers;
	struct fs_buffers changed = *buffers;
	struct iovec parts[2 * FS_IOV_MAX];
	uint32_t magic = 0;
	size_t count = iov_slice(buffers->in, buffers->in_count, 0, start, parts, FS_IOV_MAX);
	int result;

	if (iov_slice(buffers->in, buffers->in_count, start, sizeof(magic), parts + count,
		      FS_IOV_MAX) == 1)
		memcpy(&magic, parts[count].iov_base, parts[count].iov_len);
	if (magic != LMDB_MAGIC || count == FS_IOV_MAX)
		return fs_op_write(server, request);
	magic = LMDB_MAGIC_LEASED;
	parts[count++].iov_base = &magic;
	count += iov_slice(buffers->in, buffers->in_count, start + sizeof(magic), SIZE_MAX,
			   parts + count, FS_IOV_MAX);
	changed.in = parts;
	changed.in_count = count;
	request->buffers = &changed;
	result = fs_op_write(server, request);
	request->buffers = buffers;
	return result;
}

int fs_op_write_leased(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_write_in *in = request->args;
	int result;

	if (!request->node->lease)
		return fs_op_write(server, request);
	bh_guard(&server->locks.leases_lock);
	if (!fs_lease_hides_magic(request->node))
		return fs_op_write(server, request);
	result = in->offset == 0 ? write_header(server, request) : fs_op_write(server, request);
	if (result < 0)
		fs_lease_note_failed_write(request->node);
	return result;
}
