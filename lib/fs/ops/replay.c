#include "fs/ops/replay.h"

#include "fs/nodes/resolve.h"
#include "fs/ops/attr.h"
#include "fs/ops/lookup.h"
#include "fs/ops/place.h"
#include "fs/ops/xattr.h"

/* One of the names in the agent's call, and what the server knows of it. */
struct operand {
	struct fs_place place;
	struct fs_server *server;
	struct fs_node *known; /* holds a reference */
	bool current;	       /* the host still has that node there */
};

static void operand_close(struct operand *operand)
{
	fs_place_close(&operand->place);
	if (operand->known) {
		fs_guard(&operand->server->core);
		fs_node_put(&operand->server->nodes, operand->known);
	}
}

static int operand_open(struct fs_server *server, struct fs_request *request, struct fs_node *dir,
			struct operand *operand)
{
	struct fs_place *place = &operand->place;
	struct fs_name *name;
	struct fs_found found;
	int result = fs_is_dir(dir) ? fs_request_name(request, &place->name) : -ENOTDIR;

	if (result < 0)
		return result;
	operand->server = server;
	place->dir = dir;
	fs_lock(&server->core);
	name = fs_name_find(&server->nodes, dir, place->name);
	operand->known = name ? fs_node_get(name->node) : NULL;
	fs_unlock(&server->core);
	operand->current =
		operand->known && fs_dir_open(&server->nodes, dir, &place->fd) == 0 &&
		fs_find(&server->nodes, dir, place->fd, place->name, &found, NULL) == 0 &&
		fs_node_matches(operand->known, &found.stat) && !operand->known->by_name;
	return 0;
}

static int reply_absent(struct fs_request *request)
{
	return fs_reply(request, &(struct fuse_entry_out){ 0 }, sizeof(struct fuse_entry_out));
}

static struct fuse_attr blank_attr(uint32_t type)
{
	return (struct fuse_attr){ .mode = type | S_IRWXU, .nlink = 1 };
}

/* Answers with a new placeholder. Its id has 0 in the low half, as no real node's has. */
static int reply_placeholder(struct fs_server *server, struct fs_request *request, bool is_dir)
{
	struct fuse_entry_out out = {
		.nodeid = (uint64_t)(++server->session.last_placeholder ?: 1) << 32,
		.attr = blank_attr(is_dir ? S_IFDIR : S_IFREG),
	};

	return fs_reply(request, &out, sizeof(out));
}

/* Returns a node's attributes. One that cannot be found is not open either, and gets blank ones. */
static struct fuse_attr_out attr_of(struct fs_server *server, struct fs_node *node)
{
	struct fuse_attr_out out = { .attr = blank_attr(node ? node->identity.type : S_IFREG) };
	struct statx stat;

	if (node && fs_node_stat(&server->nodes, node, &stat) == 0) {
		fs_guard(&server->core);
		fs_attr_fill(server, node, &stat, &out);
	}
	return out;
}

static int reply_known(struct fs_server *server, struct fs_request *request, struct fs_node *node)
{
	struct fuse_entry_out out = { .nodeid = node->id, .attr = attr_of(server, node).attr };
	fs_guard(&server->core);

	node->lookups++;
	return fs_reply(request, &out, sizeof(out));
}

enum role {
	ROLE_NONE,
	ROLE_NEW,    /* the change makes the name */
	ROLE_OLD,    /* the change needs the name to exist */
	ROLE_TARGET, /* the change moves a file onto the name */
};

static bool change_has(struct fs_server *server, unsigned flag)
{
	fs_guard(&server->core);
	return server->feed.replaying && server->feed.replaying->flags & flag;
}

static enum role role_of(struct fs_server *server, const struct operand *operand)
{
	const struct fs_place *place = &operand->place;
	fs_guard(&server->core);
	const struct fs_change *change = server->feed.replaying;

	/* A late change must spare a name that is valid again: the guest may have mounted on it. */
	if (change && change->late && change->kind != FS_FEED_WRITE && operand->current)
		return ROLE_NONE;
	if (change && change->to.dir == place->dir && bh_streq(change->to.name, place->name))
		return ROLE_TARGET;
	if (!change || change->at.dir != place->dir || !bh_streq(change->at.name, place->name))
		return ROLE_NONE;
	return change->kind == FS_FEED_CREATE ? ROLE_NEW : ROLE_OLD;
}

/* Tells whether a change has FS_CHANGE_IF_TRUE, and the host's directory contradicts it. */
static bool is_untrue(struct fs_server *server, struct fs_request *request,
		      const struct operand *operand, enum role role)
{
	bh_auto(fs_fd_putp) struct fs_fd *dir = NULL;
	struct fs_found found;

	if (!change_has(server, FS_CHANGE_IF_TRUE))
		return false;
	return fs_dir_open(&server->nodes, operand->place.dir, &dir) < 0 ||
	       (fs_find(&server->nodes, operand->place.dir, dir, operand->place.name, &found,
			NULL) == 0) != (role == ROLE_NEW);
}

/* Notes that the agent's call will succeed, and so raise its event. */
static void note_replayed(struct fs_server *server)
{
	fs_guard(&server->core);
	if (server->feed.replaying)
		server->feed.replaying->replayed = true;
}

static int replay_lookup(struct fs_server *server, struct fs_request *request)
{
	bh_auto(operand_close) struct operand operand = { 0 };
	int result = operand_open(server, request, request->node, &operand);
	bool is_dir = change_has(server, FS_FEED_DIR);
	enum role role;

	if (result < 0)
		return result;
	role = role_of(server, &operand);
	switch (is_untrue(server, request, &operand, role) ? ROLE_NONE : role) {
	case ROLE_OLD:
		return operand.known ? reply_known(server, request, operand.known)
				     : reply_placeholder(server, request, is_dir);
	case ROLE_TARGET:
		if (operand.known && !operand.current && fs_is_dir(operand.known) == is_dir)
			return reply_known(server, request, operand.known);
		return reply_absent(request);
	case ROLE_NEW:
		return reply_absent(request);
	default:
		return -EINTR; /* only this failure leaves the guest's dentry alone */
	}
}

static int replay_create(struct fs_server *server, struct fs_request *request)
{
	note_replayed(server);
	return reply_placeholder(server, request, request->header.opcode == FUSE_MKDIR);
}

/*
 * Locked. Unhashes a directory that the guest is about to mark as dead for good. It may only have
 * moved to where nothing is watched, and needs a new node if it comes back.
 */
static void unhash_dead_dir(struct fs_server *server, const struct operand *operand)
{
	if (operand->known && !operand->current && fs_is_dir(operand->known))
		fs_node_unhash(&server->nodes, operand->known);
}

/* Lets a removal succeed, unless the name has come back and the guest already knows that. */
static int replay_remove(struct fs_server *server, struct fs_request *request)
{
	bh_auto(operand_close) struct operand operand = { 0 };
	int result = operand_open(server, request, request->node, &operand);

	if (result < 0 || operand.current)
		return result ?: -EBUSY;
	note_replayed(server);
	fs_guard(&server->core);
	unhash_dead_dir(server, &operand);
	fs_name_unset(&server->nodes, operand.place.dir, operand.place.name);
	return 0;
}

static int replay_move(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_rename_in *in = request->args;
	bh_auto(operand_close) struct operand from = { 0 };
	bh_auto(operand_close) struct operand to = { 0 };
	int result = fs_request_other(server, request, in->newdir);

	if (result == 0)
		result = operand_open(server, request, request->node, &from);
	if (result == 0)
		result = operand_open(server, request, request->other, &to);
	if (result < 0 || from.current || role_of(server, &to) != ROLE_TARGET)
		return result ?: -EBUSY;
	note_replayed(server);
	fs_guard(&server->core);
	unhash_dead_dir(server, &to);
	if (to.current)
		fs_name_unset(&server->nodes, from.place.dir, from.place.name);
	else
		fs_name_move(&server->nodes, from.place.dir, from.place.name, to.place.dir,
			     to.place.name, false);
	return 0;
}

static int replay_setattr(struct fs_server *server, struct fs_request *request)
{
	struct fuse_attr_out out = attr_of(server, request->node);

	if (!request->node && change_has(server, FS_FEED_DIR))
		out.attr = blank_attr(S_IFDIR);
	if (request->header.opcode == FUSE_SETATTR)
		note_replayed(server);
	return fs_reply(request, &out, sizeof(out));
}

/*
 * Opens with the handle 0, which is no real one. Without FOPEN_KEEP_CACHE, the pages are dropped.
 */
static int replay_open(struct fs_server *server, struct fs_request *request)
{
	struct fuse_open_out out = {
		.open_flags =
			FOPEN_NOFLUSH | (change_has(server, FS_FEED_DATA) ? 0 : FOPEN_KEEP_CACHE),
	};

	note_replayed(server);
	return fs_reply(request, &out, sizeof(out));
}

static int replay_getxattr(struct fs_server *server, struct fs_request *request)
{
	return request->node ? fs_op_getxattr(server, request) : -ENODATA;
}

/* Does a real lookup, unless the guest does not know the name and so has nothing to correct. */
static int refresh_lookup(struct fs_server *server, struct fs_request *request)
{
	struct bh_reader args = request->rest;
	bh_auto(operand_close) struct operand operand = { 0 };
	int result = operand_open(server, request, request->node, &operand);

	if (result < 0)
		return result;
	request->rest = args;
	return operand.known ? fs_op_lookup(server, request) : -ECANCELED;
}

static int refuse(struct fs_server *server, struct fs_request *request)
{
	return -ECANCELED;
}

static fs_handler *replay_handler(uint32_t opcode, bool placeholder)
{
	switch (opcode) {
	case FUSE_GETATTR:
	case FUSE_SETATTR:
		return replay_setattr;
	case FUSE_OPEN:
		return replay_open;
	case FUSE_GETXATTR:
		return replay_getxattr;
	case FUSE_LOOKUP:
		return placeholder ? refuse : replay_lookup;
	case FUSE_MKNOD:
	case FUSE_MKDIR:
		return replay_create;
	case FUSE_UNLINK:
	case FUSE_RMDIR:
		return placeholder ? refuse : replay_remove;
	case FUSE_RENAME:
		return placeholder ? refuse : replay_move;
	default:
		return NULL;
	}
}

fs_handler *fs_replay_handler(struct fs_server *server, const struct fs_request *request)
{
	const struct fuse_in_header *header = &request->header;

	if (header->pid != server->feed.replayer_pid)
		return NULL;
	if (header->gid == FS_FEED_GID_REPLAY)
		return replay_handler(header->opcode, !request->node);
	if (header->gid == FS_FEED_GID_REFRESH && header->opcode == FUSE_MKNOD)
		return refuse;
	if (header->gid == FS_FEED_GID_REFRESH && header->opcode == FUSE_LOOKUP && request->node)
		return refresh_lookup;
	return NULL;
}
