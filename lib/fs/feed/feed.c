#include "fs/feed/feed.h"

#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "fs/feed/missed.h"
#include "fs/locks/lock.h"
#include "fs/locks/waiter.h"
#include "fs/nodes/mount.h"
#include "fs/nodes/superblock.h"
#include "fs/ops/ops.h"
#include "fs/watch/inotify.h"
#include "fs/watch/watch.h"

#define CHANGES_MAX 65536
/* With so many changes waiting, and for so long, starting afresh is quicker than working them off.
 */
#define BEHIND_COUNT 64
#define BEHIND_MS 400
/* As many as inotify itself queues. */
#define LATE_MAX 16384
/* How far a search of the queue goes. */
#define MERGE_DEPTH 16
#define SEARCH_DEPTH 4096

static struct fs_change *append(struct fs_server *server, unsigned kind)
{
	struct fs_change *change = bh_new(struct fs_change);

	change->kind = kind;
	DL_APPEND(server->changes, change);
	server->change_count++;
	return change;
}

static struct fs_change *unqueue(struct fs_server *server, struct fs_change *change)
{
	DL_DELETE(server->changes, change);
	server->change_count--;
	return change;
}

static void change_free(struct fs_server *server, struct fs_change *change)
{
	if (!change)
		return;
	fs_node_put(server, change->at.dir);
	fs_node_put(server, change->to.dir);
	fs_parked_abandon(change->parked);
	free(change->at.name);
	free(change->to.name);
	free(change);
}

static bool is_at(const struct fs_change *change, const struct fs_node *dir, const char *name)
{
	return change->at.dir == dir && bh_streq(change->at.name, name);
}

/* Joins a change to a like one that waits, unless something that has an order lies between. */
static bool merge(struct fs_server *server, unsigned kind, unsigned flags,
		  const struct fs_node *dir, const char *name)
{
	struct fs_change *change = server->changes;

	if (kind != FS_FEED_WRITE && kind != FS_FEED_REFRESH && kind != FS_FEED_WAITERS &&
	    kind != FS_FEED_SEEK_WATCHERS)
		return false;
	for (unsigned i = 0; i < bh_min(server->change_count, MERGE_DEPTH); i++) {
		change = change->prev;
		if (change->kind != kind || !change->queued_ms)
			return false;
		if (is_at(change, dir, name)) {
			change->flags |= flags;
			return true;
		}
	}
	return false;
}

void fs_changes_add_full(struct fs_server *server, unsigned kind, unsigned flags,
			 struct fs_node *dir, const char *name, struct fs_node *to_dir,
			 const char *to)
{
	struct fs_change *change;

	if (merge(server, kind, flags, dir, name))
		return;
	change = append(server, kind);
	change->flags = flags;
	change->queued_ms = bh_now_ms();
	change->at = (struct fs_change_name){ fs_node_get(dir), bh_strdup(name) };
	change->to = (struct fs_change_name){ fs_node_get(to_dir), bh_strdup(to) };
}

void fs_changes_add_file(struct fs_server *server, struct fs_node *node, unsigned flags)
{
	struct fs_name *name;

	DL_FOREACH(node->names, name)
		fs_changes_add_full(server, FS_FEED_WRITE, flags, name->dir, name->text, NULL,
				    NULL);
}

void fs_changes_add_control(struct fs_server *server, unsigned kind)
{
	append(server, kind);
}

void fs_changes_add_sweep(struct fs_server *server, int64_t since_ms)
{
	append(server, FS_CHANGE_SWEEP)->since_ms = since_ms;
}

static struct fs_change *take_late(struct fs_server *server)
{
	struct fs_change *change = server->late;

	DL_DELETE(server->late, change);
	server->late_count--;
	return change;
}

/* Their watchers are about to be told to look for themselves, and need none of them then. */
static void drop_late(struct fs_server *server)
{
	while (server->late) {
		fs_missed_change(server, server->late);
		change_free(server, take_late(server));
	}
}

/* The caches no longer depend on the change, but a program may still want its event. */
static void make_late(struct fs_server *server, struct fs_change *change)
{
	unqueue(server, change);
	change->flags &= ~FS_FEED_DATA;
	change->late = true;
	if (change->kind == FS_FEED_REFRESH) {
		change_free(server, change);
		return;
	}
	if (server->late_count == LATE_MAX)
		drop_late(server);
	DL_APPEND(server->late, change);
	server->late_count++;
}

/* The order to drop everything takes the place of the first change, so barriers keep theirs. */
static void skip_ahead(struct fs_server *server)
{
	struct fs_change *change, *next, *after = NULL;
	bool has_lost = false, passed = false;

	DL_FOREACH_SAFE(server->changes, change, next) {
		has_lost |= change->kind == FS_FEED_LOST;
		passed |= change->queued_ms != 0;
		if (change->queued_ms) {
			make_late(server, change);
		} else if (passed) {
			DL_DELETE(server->changes, change);
			DL_APPEND(after, change);
		}
	}
	if (!has_lost) {
		append(server, FS_FEED_LOST);
		fs_changes_add_sweep(server, BH_FOREVER);
	}
	DL_CONCAT(server->changes, after);
}

void fs_changes_lost(struct fs_server *server)
{
	fs_missed_all(server);
	skip_ahead(server);
}

static bool is_swept(const struct fs_node *node, const struct fs_change *sweep)
{
	if (!node->lookups || sweep->since_ms == BH_FOREVER)
		return node->lookups;
	return node->brief_ms && (int32_t)(node->brief_ms - (uint32_t)sweep->since_ms) >= 0;
}

static struct fs_change *prepend(struct fs_server *server, unsigned kind,
				 const struct fs_name *name)
{
	struct fs_change *change = bh_new(struct fs_change);

	change->kind = kind;
	change->at = (struct fs_change_name){ fs_node_get(name->dir), bh_strdup(name->text) };
	DL_PREPEND(server->changes, change);
	server->change_count++;
	return change;
}

/* Puts refreshes of the next node in front of a sweep. False at its end. */
static bool advance_sweep(struct fs_server *server, struct fs_change *sweep)
{
	bool all = sweep->since_ms == BH_FOREVER;
	struct fs_node *node;
	struct fs_name *name;

	do
		node = fs_ids_next(&server->nodes, &sweep->cursor);
	while (node && !is_swept(node, sweep));
	if (!node)
		return false;
	DL_FOREACH(node->names, name) {
		bool data = all && S_ISREG(node->identity.type);

		if (data || node->bind_source)
			prepend(server, FS_FEED_WRITE, name)->flags = data ? FS_FEED_DATA : 0;
		if (!data || node->bind_source)
			prepend(server, FS_FEED_REFRESH, name);
	}
	return true;
}

/*
 * Appends a spot's two strings. -ENOENT if the guest has no way to its directory. A write concerns
 * the file and not the name, so for an anchor it is acted out where the containers have that from.
 */
static int append_path(struct fs_server *server, unsigned kind, const struct fs_change_name *entry,
		       char **out)
{
	const struct fs_node *bind_source =
		kind == FS_FEED_WRITE ? fs_bind_source_at(server, entry->dir, entry->name) : NULL;
	char buffer[PATH_MAX], *path, *name = entry->name;
	int result = fs_guest_path(server, bind_source ?: entry->dir, buffer, &path);

	if (result < 0)
		return result;
	if (bind_source) {
		name = strrchr(path, '/');
		*name++ = '\0';
	}
	*out = stpcpy(stpcpy(*out, path) + 1, name) + 1;
	return 0;
}

/* Returns the size of the message, or 0 if there is nothing to say. */
static size_t encode(struct fs_server *server, const struct fs_change *change,
		     struct fs_feed_change *out)
{
	char *end = out->text;
	int result = 0;

	out->kind = change->kind;
	out->flags = change->flags & ~FS_CHANGE_IF_TRUE;
	if (change->kind == FS_FEED_OVERFLOW)
		end = fs_missed_encode(server, out);
	if (change->kind == FS_FEED_WAITERS) {
		size_t count = fs_waiters_list(server, out->pids, FS_FEED_WAITERS_MAX);

		out->flags = fs_waiters_form_cycle(server) ? FS_FEED_CYCLE : 0;
		out->pids[count] = 0;
		end = (char *)&out->pids[count + 1];
	}
	if (change->kind == FS_FEED_MOUNT) {
		out->mount.pid = change->pid;
		end = fs_stub_encode(server, change->at.dir, change->at.name, &out->mount);
		return end ? (size_t)(end - (char *)out) : 0;
	}
	if (change->at.dir)
		result = append_path(server, change->kind, &change->at, &end);
	if (change->to.dir && result == 0)
		result = append_path(server, change->kind, &change->to, &end);
	if (result == -ENAMETOOLONG)
		out->kind = FS_FEED_LOST;
	return result == -ENOENT ? 0 : (size_t)(end - (char *)out);
}

static bool concerns(const struct fs_change *change, const struct fs_change_name *entry)
{
	return entry->dir &&
	       (is_at(change, entry->dir, entry->name) ||
		(change->to.dir == entry->dir && bh_streq(change->to.name, entry->name)));
}

/* Tells whether a change comes before a late one to the same name, which would mislead a watcher.
 */
static bool overtakes(const struct fs_server *server, const struct fs_change *change)
{
	const struct fs_change *late;

	if (change->late || !fs_change_alters_name(change))
		return false;
	DL_FOREACH(server->late, late) {
		if (fs_change_alters_name(late) &&
		    (concerns(late, &change->at) || concerns(late, &change->to)))
			return true;
	}
	return false;
}

/* False if the change must wait for the agent. */
static bool deliver_first(struct fs_server *server)
{
	struct fs_change *change = server->changes;
	struct fs_feed_change message;
	size_t size;

	if (change->kind == FS_CHANGE_SWEEP) {
		if (advance_sweep(server, change))
			return true;
	} else if (change->kind == FS_CHANGE_BARRIER) {
		fs_parked_finish(bh_take(&change->parked), change->result, NULL, 0);
	} else if (!server->feed) {
		return false;
	} else if ((size = encode(server, change, &message))) {
		if (overtakes(server, change))
			fs_missed_change(server, change);
		server->replaying = unqueue(server, change);
		fs_parked_finish(bh_take(&server->feed), 0, &message, size);
		return false;
	}
	fs_missed_change(server, change);
	change_free(server, unqueue(server, change));
	return true;
}

static bool is_behind(const struct fs_server *server)
{
	const struct fs_change *first = server->changes;

	return server->change_count > CHANGES_MAX ||
	       (server->change_count > BEHIND_COUNT && first->queued_ms &&
		bh_now_ms() - first->queued_ms > BEHIND_MS);
}

static void resume_late(struct fs_server *server)
{
	struct fs_change *change = take_late(server);

	DL_APPEND(server->changes, change);
	server->change_count++;
}

void fs_changes_deliver(struct fs_server *server)
{
	if (is_behind(server))
		skip_ahead(server);
	while (!server->replaying) {
		if (!server->changes && server->late && server->feed)
			resume_late(server);
		if (!server->changes || !deliver_first(server))
			return;
	}
}

static struct fs_node *alias_in_mount(const struct fs_node *dir, uint32_t mount)
{
	struct fs_node *alias = fs_watch_first_alias(dir);

	while (alias && alias->mount.number != mount)
		alias = alias->next_alias;
	return alias;
}

void fs_propagate_name(struct fs_server *server, unsigned kind, bool is_dir,
		       const struct fs_place *at, const struct fs_place *to)
{
	unsigned flags = is_dir ? FS_FEED_DIR : 0;
	fs_guard(server);

	fs_watch_note_own(server, at->dir, at->name, kind, 0);
	if (to)
		fs_watch_note_own(server, to->dir, to->name, kind, 0);
	for (struct fs_node *dir = fs_watch_first_alias(at->dir); dir; dir = dir->next_alias) {
		struct fs_node *to_dir = to ? alias_in_mount(to->dir, dir->mount.number) : NULL;

		if (dir != at->dir)
			fs_changes_add_full(server, to && !to_dir ? FS_FEED_REMOVE : kind, flags,
					    dir, at->name, to_dir, to_dir ? to->name : NULL);
	}
	for (struct fs_node *dir = to ? fs_watch_first_alias(to->dir) : NULL; dir;
	     dir = dir->next_alias) {
		if (dir != to->dir && !alias_in_mount(at->dir, dir->mount.number))
			fs_changes_add_full(server, FS_FEED_CREATE, flags, dir, to->name, NULL,
					    NULL);
	}
	fs_changes_deliver(server);
}

/* The name that a change came by: its writer's, or else the one that was looked up last. */
static struct fs_name *name_in_use(const struct fs_node *node)
{
	struct fs_handle *handle;
	struct fs_name *name = NULL;

	DL_SEARCH_SCALAR(node->handles, handle, writable, true);
	if (handle)
		DL_SEARCH_SCALAR(node->names, name, mount.number, handle->mount);
	return name ?: node->names;
}

void fs_propagate_write(struct fs_server *server, struct fs_node *node, unsigned flags)
{
	fs_guard(server);
	struct fs_name *name = name_in_use(node);

	node->written |= flags != FS_FEED_CLOSE;
	fs_watch_note_own(server, node, "", FS_FEED_WRITE, flags);
	if (name)
		fs_watch_note_own(server, name->dir, name->text, FS_FEED_WRITE, flags);
	if (flags & FS_FEED_MODIFY)
		invalidate_other_superblocks(server, node);
	if (!name || !fs_watch_is_shared(name->dir))
		return;
	for (struct fs_node *dir = fs_watch_first_alias(name->dir); dir; dir = dir->next_alias) {
		if (dir != name->dir)
			fs_changes_add_full(server, FS_FEED_WRITE, flags, dir, name->text, NULL,
					    NULL);
	}
	fs_changes_deliver(server);
}

static bool removes(const struct fs_change *change, const struct fs_node *dir, const char *name)
{
	return change && change->kind == FS_FEED_REMOVE && is_at(change, dir, name);
}

bool fs_changes_will_remove(struct fs_server *server, const struct fs_node *dir, const char *name)
{
	const struct fs_change *change = server->changes;

	for (unsigned i = 0; change && i < SEARCH_DEPTH; change = change->next, i++) {
		if (removes(change, dir, name))
			return true;
	}
	return removes(server->replaying, dir, name);
}

bool fs_changes_is_inspecting_waiters(const struct fs_server *server)
{
	return server->replaying && server->replaying->kind == FS_FEED_WAITERS;
}

bool fs_watch_must_catch_up(struct fs_server *server, struct fs_node *node)
{
	if (!server->replayer_pid)
		return false;
	fs_watch_collect(server);
	if (!node->coherent)
		fs_changes_add_file(server, node, FS_FEED_DATA);
	return server->changes || (server->replaying && !server->replaying->late &&
				   !fs_changes_is_inspecting_waiters(server));
}

void fs_changes_finish_after(struct fs_server *server, struct fs_parked *parked)
{
	append(server, FS_CHANGE_BARRIER)->parked = parked;
	fs_changes_deliver(server);
}

void fs_changes_mount(struct fs_server *server, const struct fs_name *stub, uint32_t pid,
		      struct fs_parked *parked)
{
	struct fs_change *change = append(server, FS_FEED_MOUNT);

	change->pid = pid;
	change->at = (struct fs_change_name){ fs_node_get(stub->dir), bh_strdup(stub->text) };
	change = append(server, FS_CHANGE_BARRIER);
	change->parked = parked;
	change->result = -ESTALE;
	fs_changes_deliver(server);
}

static int feed_next(struct fs_request *request)
{
	struct fs_server *server = request->server;
	fs_guard(server);

	if (request->room < request->reply_size + sizeof(struct fs_feed_change))
		return -EINVAL;
	if (server->feed)
		return -EBUSY;
	server->feed = fs_park(request, FS_PARK_FEED);
	server->replayer_pid = request->header.pid;
	if (server->replaying && !server->replaying->replayed)
		fs_missed_change(server, server->replaying);
	change_free(server, bh_take(&server->replaying));
	fs_changes_deliver(server);
	return FS_LATER;
}

static int feed_catch_up(struct fs_request *request)
{
	struct fs_server *server = request->server;
	/* The guest's timeouts are rounded up to its ticks, and start when it gets a reply. */
	int64_t since_ms = bh_now_ms() - 2 * (int64_t)FS_BRIEF_TIMEOUT_MS;
	struct fs_parked *parked;

	fs_mounts_compare(server);
	fs_guard(server);
	parked = fs_park(request, FS_PARK_BARRIERS);
	if (!parked)
		return -EAGAIN;
	fs_inotify_collect(server, true);
	fs_watch_collect(server);
	if (server->brief_ms >= since_ms)
		fs_changes_add_sweep(server, since_ms);
	fs_changes_finish_after(server, parked);
	return FS_LATER;
}

static int tell_of_waiter(struct fs_request *request,
			  void (*note)(struct fs_server *server, uint32_t pid))
{
	uint32_t pid = bh_read_le32(&request->rest);
	fs_guard(request->server);

	if (request->rest.overrun)
		return -EINVAL;
	note(request->server, pid);
	return 0;
}

static int feed_watching(struct fs_server *server)
{
	fs_guard(server);
	fs_watch_note_watchers(server);
	return 0;
}

/* No ioctl reaches the host. Containers cannot reach the root, and may only ask. */
int fs_op_ioctl(struct fs_request *request)
{
	const struct fuse_ioctl_in *in = request->args;

	if (request->node != request->server->root && in->cmd != FS_FEED_CATCH_UP &&
	    in->cmd != FS_HELD_LIST)
		return -ENOTTY;
	fs_reply(request, &(struct fuse_ioctl_out){ 0 }, sizeof(struct fuse_ioctl_out));
	switch (in->cmd) {
	case FS_FEED_NEXT:
		return feed_next(request);
	case FS_FEED_CATCH_UP:
		return feed_catch_up(request);
	case FS_HELD_LIST:
		return fs_locks_list(request, in->fh);
	case FS_FEED_INTERRUPT:
		return tell_of_waiter(request, fs_waiter_interrupt);
	case FS_FEED_WATCHING:
		return feed_watching(request->server);
	case FS_FEED_POSIX_WAIT:
		return tell_of_waiter(request, fs_waiter_confirm_posix);
	default:
		return -ENOTTY;
	}
}

void fs_changes_clear(struct fs_server *server)
{
	while (server->late)
		resume_late(server);
	while (server->changes)
		change_free(server, unqueue(server, server->changes));
	change_free(server, bh_take(&server->replaying));
	fs_parked_abandon(bh_take(&server->feed));
	free(bh_take(&server->missed));
	server->replayer_pid = 0;
}
