#include "fs/ops/synthetic.h"

#include "fs/nodes/superblock.h"
#include "fs/ops/attr.h"
#include "fs/ops/io.h"
#include "fs/ops/locate.h"
#include "fs/ops/lookup.h"
#include "fs/request/statx.h"
#include "protocol/fs_locate.h"

static bool is_synthetic(uint64_t id)
{
	return (uint32_t)id > FS_SYNTHETIC_ID &&
	       (uint32_t)id <= FS_SYNTHETIC_ID + FS_SUPERBLOCK_ROOTS;
}

/* Returns the id that follows a prefix in a lookup's name, or 0. */
static uint64_t id_in_name(const struct fs_request *request, const char *prefix)
{
	struct bh_reader args = request->rest;
	const char *digits = bh_skip_prefix(bh_read_string(&args) ?: "", prefix);
	char *end;
	uint64_t id = strtoull(digits ?: "", &end, 16);

	return *end ? 0 : id;
}

static struct fuse_attr synthetic_attr(uint64_t id)
{
	return (struct fuse_attr){
		.ino = ~id,
		.mode = S_IFDIR | 0555,
		.nlink = 2,
		.flags = (uint32_t)id == FS_SYNTHETIC_ID + FS_SUPERBLOCK_MAIN ? 0
									      : FUSE_ATTR_SUBMOUNT,
	};
}

static int look_up_synthetic(struct fs_server *server, struct fs_request *request)
{
	uint64_t id = id_in_name(request, FS_SYNTHETIC_PREFIX);
	struct fuse_entry_out out = {
		.nodeid = id,
		.entry_valid = FS_LONG_TIMEOUT_S,
		.attr_valid = FS_LONG_TIMEOUT_S,
		.attr = synthetic_attr(id),
	};

	return fs_reply(request, &out, sizeof(out));
}

/*
 * Returns a bind source or a bridged node with a reference, even if the guest has not looked it up
 * yet.
 */
static struct fs_node *find_bind_source(struct fs_server *server, uint64_t id)
{
	fs_guard(&server->core);
	struct fs_node *node = fs_ids_find(&server->nodes.ids, id);

	return node && (node->bind_source || node->bridged) ? fs_node_get(node) : NULL;
}

/* A socket can be bound only to a name that is missing, so the guest must not remember that one. */
static int look_up_by_id(struct fs_server *server, struct fs_request *request, const char *prefix)
{
	struct fuse_entry_out out;
	int result;

	request->other = find_bind_source(server, id_in_name(request, prefix));
	if (!request->other || fs_synthetic_id(&request->other->mount) != request->header.nodeid)
		return -ENOENT;
	result = fs_entry_of_bind_source(server, request->other, &out);
	if (*prefix)
		out.entry_valid = 0;
	return result ?: fs_reply(request, &out, sizeof(out));
}

static int serve_synthetic(struct fs_server *server, struct fs_request *request)
{
	struct fuse_attr_out out = { FS_LONG_TIMEOUT_S,
				     .attr = synthetic_attr(request->header.nodeid) };

	switch (request->header.opcode) {
	case FUSE_LOOKUP:
		return look_up_by_id(server, request, "");
	case FUSE_MKNOD:
		return look_up_by_id(server, request, FS_BIND_PREFIX);
	case FUSE_GETATTR:
	case FS_OPCODE_STATX:
		return fs_attr_reply(request, &out, NULL);
	case FUSE_GETXATTR:
		return -ENODATA;
	case FUSE_SYNCFS:
		return fs_op_syncfs(server, request);
	default:
		return -EPERM;
	}
}

/* Has the agent mount over a stub. The guest asks for a stub's attributes before any use of it. */
static int mount_over_stub(struct fs_server *server, struct fs_request *request)
{
	struct fs_node *node = find_bind_source(server, request->header.nodeid & ~FS_STUB_BIT);
	fs_guard(&server->core);
	struct fs_parked *parked;

	request->other = node;
	if (!node || !node->stub || !node->names || !server->feed.replayer_pid ||
	    request->header.pid == server->feed.replayer_pid)
		return -ESTALE;
	parked = fs_park(request, FS_PARK_BARRIERS);
	if (!parked)
		return -ESTALE;
	fs_feed_request_mount(&server->feed, node->names, request->header.pid, parked);
	return FS_LATER;
}

fs_handler *fs_synthetic_handler(const struct fs_request *request)
{
	const struct fuse_in_header *header = &request->header;

	if (is_synthetic(header->nodeid))
		return serve_synthetic;
	if (header->nodeid & FS_STUB_BIT &&
	    (header->opcode == FUSE_GETATTR || header->opcode == FS_OPCODE_STATX))
		return mount_over_stub;
	if (header->nodeid != FUSE_ROOT_ID)
		return NULL;
	if (header->opcode == FUSE_LOOKUP && is_synthetic(id_in_name(request, FS_SYNTHETIC_PREFIX)))
		return look_up_synthetic;
	if (header->opcode == FUSE_IOCTL &&
	    ((const struct fuse_ioctl_in *)request->args)->cmd == FS_LOCATE)
		return fs_op_locate;
	return NULL;
}
