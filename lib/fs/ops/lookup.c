#include "fs/ops/lookup.h"

#include "base/clock.h"
#include "fs/nodes/device.h"
#include "fs/nodes/resolve.h"
#include "fs/nodes/superblock.h"
#include "fs/ops/attr.h"
#include "fs/request/acl.h"

/* A lookup starts again this often if its directory loses a name meanwhile. */
#define TRIES_MAX 3
/* For this long after a node went stale, lookups hold their file open. */
#define CONTENDED_MS 1000

/*
 * Sets how long the guest may cache a name. In a directory that it sees through several mounts it
 * may not at all, since its own change through one mount must show at once through the others.
 */
static void set_name_validity(const struct fs_node *dir, struct fuse_entry_out *out)
{
	if (fs_watch_is_shared(dir))
		return;
	if (fs_watch_is_complete(dir))
		out->entry_valid = FS_LONG_TIMEOUT_S;
	else if (out->nodeid)
		out->entry_valid_nsec = FS_BRIEF_TIMEOUT_MS * BH_NS_PER_MS;
}

/*
 * Locked. Fills in an entry, and turns our reference to the node into the guest's. place is NULL in
 * a synthetic directory.
 */
static void fill_entry(struct fs_server *server, const struct fs_place *place, struct fs_node *node,
		       const struct statx *stat, struct fuse_entry_out *out)
{
	struct fuse_attr_out attr;

	node->coherent = fs_watch_is_complete(node) ||
			 (!fs_is_dir(node) && place && fs_watch_is_complete(place->dir) &&
			  !fs_is_mount_root(stat));
	if (!node->lookups && !fs_is_dir(node))
		node->version = fs_content_version(stat);
	fs_attr_fill(server, node, stat, &attr);
	*out = (struct fuse_entry_out){
		.nodeid = node->id,
		.attr_valid = attr.attr_valid,
		.attr_valid_nsec = attr.attr_valid_nsec,
		.attr = attr.attr,
	};
	if (place)
		set_name_validity(place->dir, out);
	else
		out->entry_valid = FS_LONG_TIMEOUT_S;
	if (place && node->stub) {
		out->nodeid |= FS_STUB_BIT;
		out->attr_valid = out->attr_valid_nsec = 0;
	}
	if (out->entry_valid_nsec) {
		server->nodes.brief_ms = bh_now_ms();
		node->brief_ms = (uint32_t)server->nodes.brief_ms;
	}
	node->lookups++;
	fs_node_put(&server->nodes, node);
}

/*
 * Tells whether a node needs a watch of its own. The watch on its directory misses changes within a
 * subdirectory or a mount, and those made through another link.
 */
static bool wants_watch(const struct fs_node *node, const struct fs_found *found)
{
	return !node->watch &&
	       (fs_is_dir(node) || fs_is_mount_root(&found->stat) ||
		(found->stat.stx_nlink > 1 && !node->by_name && found->mount.local));
}

/* Watches a node and reads its attributes again, since they may have changed before the watch. */
static void start_watch(struct fs_server *server, struct fs_node *node, struct statx *stat)
{
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;
	struct statx fresh;

	if (fs_node_open(&server->nodes, node, FS_TO_READ, &fd, &fresh) == 0 &&
	    fs_watch_attach(&server->watches, node, fd->fd) &&
	    fs_stat_for_guest(fd->fd, "", &fresh) == 0)
		*stat = fresh;
}

/* Locked, but drops the lock. Reads a directory's ACL, once a watch reports later changes to it. */
static void examine_acl(struct fs_server *server, struct fs_node *node)
{
	if (!fs_is_dir(node) || !fs_acl_is_hidden(node))
		return;
	fs_unlock(&server->core);
	fs_acl_examine(&server->nodes, node);
	fs_lock(&server->core);
}

/* What one attempt at a lookup found. */
struct lookup_result {
	struct fs_found found;
	struct fs_fd *fd; /* keeps the file within reach for a moment, or is NULL */
	bool check;	  /* the directory must still have this version */
	uint32_t version;
};

static int enter(struct fs_server *server, const struct fs_place *place, struct lookup_result *seen,
		 struct fuse_entry_out *out)
{
	fs_guard(&server->core);
	struct fs_node *node;
	int result;

	if (seen->check && place->dir->version != seen->version)
		return -EAGAIN;
	result = fs_node_enter(&server->nodes, place->name ? place->dir : NULL, place->name,
			       &seen->found, &node);
	if (result < 0)
		return result;
	if (seen->fd)
		fs_cache_add(&server->nodes.cache, node, seen->fd, false);
	if (wants_watch(node, &seen->found) && fs_watch_has_room(&server->watches, node)) {
		fs_unlock(&server->core);
		start_watch(server, node, &seen->found.stat);
		fs_lock(&server->core);
	}
	examine_acl(server, node);
	fill_entry(server, place, node, &seen->found.stat, out);
	return 0;
}

static uint32_t version_of(struct fs_server *server, const struct fs_node *dir)
{
	fs_guard(&server->core);
	return dir->version;
}

static int look_up(struct fs_server *server, const struct fs_place *place, bool hold,
		   struct fuse_entry_out *out)
{
	int result = -EAGAIN;

	for (int try = 1; result == -EAGAIN && try <= TRIES_MAX; try++) {
		struct lookup_result seen = {
			.check = try < TRIES_MAX,
			.version = version_of(server, place->dir),
		};

		result = fs_find(&server->nodes, place->dir, place->fd, place->name, &seen.found,
				 hold ? &seen.fd : NULL);
		if (result == 0)
			result = enter(server, place, &seen, out);
		fs_fd_put(seen.fd);
	}
	return result;
}

int fs_entry_look_up(struct fs_server *server, const struct fs_place *place,
		     struct fuse_entry_out *out)
{
	return look_up(server, place, false, out);
}

int fs_entry_of_bind_source(struct fs_server *server, struct fs_node *node,
			    struct fuse_entry_out *out)
{
	struct statx stat;
	int result = fs_node_stat(&server->nodes, node, &stat);
	fs_guard(&server->core);

	if (result < 0)
		return result;
	if (!node->watch && fs_watch_has_room(&server->watches, node)) {
		fs_unlock(&server->core);
		start_watch(server, node, &stat);
		fs_lock(&server->core);
	}
	examine_acl(server, node);
	fill_entry(server, NULL, fs_node_get(node), &stat, out);
	return 0;
}

int fs_entry_from_fd(struct fs_server *server, const struct fs_place *place, int fd,
		     struct fuse_entry_out *out)
{
	struct lookup_result seen = { .found.mount = place->dir->mount };

	return fs_stat(fd, "", &seen.found.stat) ?: enter(server, place, &seen, out);
}

/* Locked. Returns the slot that names a request's thread while it is retrying after ESTALE. */
static uint32_t *retrying(struct fs_server *server, const struct fs_request *request)
{
	return &server->session
			.retrying[request->header.pid % bh_countof(server->session.retrying)];
}

void fs_note_retry(struct fs_server *server, const struct fs_request *request, int result)
{
	if (result == -ESTALE)
		*retrying(server, request) = request->header.pid;
	else if (request->header.opcode == FUSE_OPEN &&
		 *retrying(server, request) == request->header.pid)
		*retrying(server, request) = 0;
}

static int reply_missing(struct fs_server *server, struct fs_request *request,
			 const struct fs_place *place, uint32_t version)
{
	struct fuse_entry_out out = { 0 };
	fs_guard(&server->core);

	/*
	 * The guest may have followed a symlink that the host has just replaced. ESTALE makes it
	 * resolve the path again.
	 */
	if (fs_watch_is_complete(place->dir) && *retrying(server, request) != request->header.pid) {
		fs_watch_collect(&server->watches);
		if (fs_feed_will_remove(&server->feed, place->dir, place->name))
			return -ESTALE;
	}
	*retrying(server, request) = 0;
	/* A rename by the guest may have put the name back meanwhile, or be about to move it. */
	if (place->dir->version == version && !place->dir->renaming)
		fs_name_unset(&server->nodes, place->dir, place->name);
	set_name_validity(place->dir, &out);
	return fs_reply(request, &out, sizeof(out));
}

int fs_op_lookup(struct fs_server *server, struct fs_request *request)
{
	bh_auto(fs_place_close) struct fs_place place = { 0 };
	uint32_t version = version_of(server, request->node);
	struct fuse_entry_out out;
	int result = fs_place_open(server, request, request->node, &place);

	/*
	 * The guest answers ESTALE by looking up and trying once more. If the host keeps replacing
	 * the file, that second try must not fail too.
	 */
	if (result == 0)
		result = look_up(server, &place,
				 bh_now_ms() - server->nodes.stale_ms < CONTENDED_MS, &out);
	if (result == -ENOENT)
		return reply_missing(server, request, &place, version);
	return result < 0 ? result : fs_reply(request, &out, sizeof(out));
}

int fs_op_forget(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_forget_in *in = request->args;
	fs_guard(&server->core);

	fs_node_forget(&server->nodes, request->header.nodeid, in->nlookup);
	return 0;
}

int fs_op_batch_forget(struct fs_server *server, struct fs_request *request)
{
	const struct fuse_batch_forget_in *in = request->args;
	fs_guard(&server->core);

	for (uint32_t i = 0; i < in->count && !request->rest.overrun; i++) {
		struct fuse_forget_one one;

		bh_read(&request->rest, &one, sizeof(one));
		fs_node_forget(&server->nodes, one.nodeid, one.nlookup);
	}
	return 0;
}
