#include "fs/nodes/superblock.h"

#include <inttypes.h>
#include <stdio.h>

#include "fs/feed/feed.h"
#include "fs/nodes/resolve.h"
#include "protocol/fs_locate.h"

/* A made-up directory's id has a device in its high half, and this plus a kind in its low half. */
#define FS_SYNTHETIC_ID UINT32_C(0xfffffff0)
#define FS_SYNTHETIC_PREFIX "@"

void fs_superblock_assign(const struct fs_server *server, const struct fs_node *dir,
			  struct fs_found *found)
{
	uint32_t device = fs_device_of(&found->stat);
	struct fs_mount *mount = &found->mount;

	mount->superblock = dir->mount.superblock;
	mount->device = dir->mount.device;
	mount->root_has_main = dir->mount.root_has_main;
	/* Only a directory can have a stub. The files of an overlay may differ in their devices. */
	if (mount->superblock == FS_SUPERBLOCK_NONE ||
	    !(S_ISDIR(found->stat.stx_mode) || found->located) ||
	    (device == mount->device && !fs_is_mount_root(&found->stat)))
		return;
	mount->device = device;
	mount->superblock = device == server->main_device && !mount->root_has_main
				    ? FS_SUPERBLOCK_MAIN
				    : FS_SUPERBLOCK_VOLUMES;
}

static uint64_t fs_synthetic_id(const struct fs_mount *mount)
{
	if (mount->superblock <= FS_SUPERBLOCK_MAIN)
		return FS_SYNTHETIC_ID + FS_SUPERBLOCK_MAIN;
	return (uint64_t)mount->device << 32 | (FS_SYNTHETIC_ID + mount->superblock);
}

static bool is_synthetic(uint64_t id)
{
	return (uint32_t)id > FS_SYNTHETIC_ID &&
	       (uint32_t)id <= FS_SYNTHETIC_ID + FS_SUPERBLOCK_ROOTS;
}

uint64_t fs_superblock_id(const struct fs_mount *mount)
{
	return mount->superblock <= FS_SUPERBLOCK_MAIN ? FUSE_ROOT_ID : fs_synthetic_id(mount);
}

static bool prepend(const char *buffer, char **start, const char *text)
{
	size_t length = strlen(text);

	if (length > (size_t)(*start - buffer))
		return false;
	*start = memcpy(*start - length, text, length);
	return true;
}

int fs_guest_path(const struct fs_server *server, const struct fs_node *node,
		  char buffer[static PATH_MAX], char **out)
{
	char top[48] = ".";

	*out = buffer + PATH_MAX - 1;
	**out = '\0';
	for (; node != server->root && !node->bind_source; node = node->names->dir) {
		if (!node->names)
			return -ENOENT;
		if (!prepend(buffer, out, node->names->text) || !prepend(buffer, out, "/"))
			return -ENAMETOOLONG;
	}
	if (node->bind_source)
		snprintf(top, sizeof(top), "./" FS_SYNTHETIC_PREFIX "%" PRIx64 "/%" PRIx64,
			 fs_synthetic_id(&node->mount), node->id);
	return prepend(buffer, out, top) ? 0 : -ENAMETOOLONG;
}

struct fs_node *fs_bind_source_at(struct fs_server *server, const struct fs_node *dir,
				  const char *text)
{
	struct fs_name *name = fs_name_find(server, dir, text);

	/* A file may have ordinary names too. */
	if (!name || !name->node->bind_source || (!fs_is_dir(name->node) && name->mount.number))
		return NULL;
	return name->node;
}

char *fs_stub_encode(struct fs_server *server, const struct fs_node *dir, const char *text,
		     struct fs_feed_mount *out)
{
	const struct fs_node *node = fs_bind_source_at(server, dir, text);
	char buffer[PATH_MAX], *path, *end;

	if (!node || fs_guest_path(server, node, buffer, &path) < 0)
		return NULL;
	out->flags = node->mount.flags;
	end = stpcpy(out->paths, path + 1) + 1;
	path = buffer + PATH_MAX - 1;
	for (; node->names && node->names->dir->mount.superblock; node = node->names->dir) {
		if (!prepend(buffer, &path, node->names->text) || !prepend(buffer, &path, "/"))
			return NULL;
	}
	return node->names && *path ? stpcpy(end, path) + 1 : NULL;
}

/* The id that a lookup's name spells after a prefix, or 0. */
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

static int look_up_synthetic(struct fs_request *request)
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

/* The guest holds no reference to a located anchor before this. */
static struct fs_node *find_bind_source(struct fs_server *server, uint64_t id)
{
	fs_guard(server);
	struct fs_node *node = fs_ids_find(&server->nodes, id);

	return node && node->bind_source ? fs_node_get(node) : NULL;
}

static int look_up_bind_source(struct fs_request *request)
{
	struct fuse_entry_out out;

	request->other = find_bind_source(request->server, id_in_name(request, ""));
	if (!request->other || fs_synthetic_id(&request->other->mount) != request->header.nodeid)
		return -ENOENT;
	return fs_entry_of_bind_source(request->server, request->other, &out)
		       ?: fs_reply(request, &out, sizeof(out));
}

static int serve_synthetic(struct fs_request *request)
{
	struct fuse_attr_out out = { FS_LONG_TIMEOUT_S,
				     .attr = synthetic_attr(request->header.nodeid) };

	switch (request->header.opcode) {
	case FUSE_LOOKUP:
		return look_up_bind_source(request);
	case FUSE_GETATTR:
		return fs_reply(request, &out, sizeof(out));
	case FUSE_GETXATTR:
		return -ENODATA;
	case FUSE_SYNCFS:
		return fs_op_syncfs(request);
	default:
		return -EPERM;
	}
}

/* A stub's attributes are never valid, so the guest asks for them before any use of it. */
static int mount_over_stub(struct fs_request *request)
{
	struct fs_server *server = request->server;
	struct fs_node *node = find_bind_source(server, request->header.nodeid & ~FS_STUB_BIT);
	fs_guard(server);
	struct fs_parked *parked;

	request->other = node;
	if (!node || !node->stub || !node->names || !server->replayer_pid ||
	    request->header.pid == server->replayer_pid)
		return -ESTALE;
	parked = fs_park(request, FS_PARK_BARRIERS);
	if (!parked)
		return -ESTALE;
	fs_changes_mount(server, node->names, request->header.pid, parked);
	return FS_LATER;
}

fs_handler *fs_synthetic_handler(const struct fs_request *request)
{
	const struct fuse_in_header *header = &request->header;

	if (is_synthetic(header->nodeid))
		return serve_synthetic;
	if (header->nodeid & FS_STUB_BIT && header->opcode == FUSE_GETATTR)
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
