#include "fs/request/request.h"

#include <limits.h>

#include "base/alloc.h"
#include "base/iov.h"

struct fs_parked {
	struct fs_request request;
	struct fs_buffers buffers;
	struct iovec out[];
};

bool fs_request_init(struct fs_request *request)
{
	const struct fs_buffers *buffers = request->buffers;
	size_t in_size = iov_size(buffers->in, buffers->in_count);
	size_t out_size = iov_size(buffers->out, buffers->out_count);
	struct fuse_in_header *header = &request->header;

	if (in_size < sizeof(*header) || bh_max(buffers->in_count, buffers->out_count) > FS_IOV_MAX)
		return false;
	iov_gather(buffers->in, buffers->in_count, 0, header, sizeof(*header));
	header->len = (uint32_t)bh_max(sizeof(*header), bh_min(header->len, in_size));
	if (out_size < sizeof(struct fuse_out_header))
		return header->opcode == FUSE_FORGET || header->opcode == FUSE_BATCH_FORGET;
	request->room = out_size - sizeof(struct fuse_out_header);
	return true;
}

void *fs_request_copy(const struct fs_request *request, size_t size)
{
	void *copy = bh_alloc(1, size);

	iov_gather(request->buffers->in, request->buffers->in_count, sizeof(request->header), copy,
		   size);
	return copy;
}

int fs_request_name(struct fs_request *request, const char **out)
{
	const char *name = bh_read_string(&request->rest);

	if (!name || !*name || strchr(name, '/') || bh_streq(name, ".") || bh_streq(name, ".."))
		return -EINVAL;
	if (strlen(name) > NAME_MAX)
		return -ENAMETOOLONG;
	*out = name;
	return 0;
}

int fs_reply(struct fs_request *request, const void *data, size_t size)
{
	if (size > request->room - request->reply_size)
		return -EINVAL;
	iov_scatter(request->buffers->out, request->buffers->out_count,
		    sizeof(struct fuse_out_header) + request->reply_size, data, size);
	request->reply_size += size;
	return 0;
}

size_t fs_request_end(struct fs_request *request, int result)
{
	struct fuse_out_header header = {
		.len = (uint32_t)(sizeof(header) + (result < 0 ? 0 : request->reply_size)),
		.error = bh_min(result, 0),
		.unique = request->header.unique,
	};

	iov_scatter(request->buffers->out, request->buffers->out_count, 0, &header, sizeof(header));
	return header.len;
}

struct fs_parked *fs_park(struct fs_request *request, enum fs_park_limit limit)
{
	size_t count = request->buffers->out_count;
	struct fs_parked *parked;

	if (request->core->parked >= limit)
		return NULL;
	request->core->parked++;
	parked = bh_alloc(1, sizeof(*parked) + count * sizeof(struct iovec));
	memcpy(parked->out, request->buffers->out, count * sizeof(struct iovec));
	parked->buffers = (struct fs_buffers){
		.out = parked->out,
		.out_count = count,
		.token = request->buffers->token,
	};
	parked->request = (struct fs_request){
		.core = request->core,
		.buffers = &parked->buffers,
		.header = request->header,
		.room = request->room,
		.reply_size = request->reply_size,
	};
	return parked;
}

void fs_parked_finish(struct fs_parked *parked, int result, const void *reply, size_t size)
{
	struct fs_request *request = &parked->request;
	const struct fs_config *config = &request->core->config;

	if (result == 0)
		result = fs_reply(request, reply, size);
	config->finish(config->context, parked->buffers.token, fs_request_end(request, result));
	fs_parked_abandon(parked);
}

void fs_parked_abandon(struct fs_parked *parked)
{
	if (parked)
		parked->request.core->parked--;
	free(parked);
}
