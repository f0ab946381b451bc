#include "fs/feed/feed.h"

#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "fs/nodes/guest_path.h"

#define CHANGES_MAX 65536
/* When this many changes have waited this long, dropping the caches is quicker than replaying. */
#define BEHIND_COUNT 64
#define BEHIND_MS 400
/* The queue holds as many late changes as inotify queues events. */
#define LATE_MAX 16384
/* These limit how many entries a search of the queue looks at. */
#define MERGE_DEPTH 16
#define SEARCH_DEPTH 4096

void fs_feed_init(struct fs_feed *feed, struct fs_nodes *nodes, const struct fs_upcalls *upcalls)
{
	*feed = (struct fs_feed){ nodes->core, nodes, upcalls, .missed.nodes = nodes };
}

static struct fs_change *append(struct fs_feed *feed, unsigned kind)
{
	struct fs_change *change = bh_new(struct fs_change);

	change->kind = kind;
	DL_APPEND(feed->changes, change);
	feed->change_count++;
	return change;
}

static struct fs_change *unqueue(struct fs_feed *feed, struct fs_change *change)
{
	DL_DELETE(feed->changes, change);
	feed->change_count--;
	return change;
}

static void change_free(struct fs_feed *feed, struct fs_change *change)
{
	if (!change)
		return;
	fs_node_put(feed->nodes, change->at.dir);
	fs_node_put(feed->nodes, change->to.dir);
	fs_parked_abandon(change->parked);
	free(change->at.name);
	free(change->to.name);
	free(change);
}

static bool is_at(const struct fs_change *change, const struct fs_node *dir, const char *name)
{
	return change->at.dir == dir && bh_streq(change->at.name, name);
}

/* Merges a change into a queued one of its kind and name, unless another kind lies between. */
static bool merge(struct fs_feed *feed, unsigned kind, unsigned flags, const struct fs_node *dir,
		  const char *name)
{
	struct fs_change *change = feed->changes;

	if (kind != FS_FEED_WRITE && kind != FS_FEED_REFRESH && kind != FS_FEED_WAITERS &&
	    kind != FS_FEED_SEEK_WATCHERS)
		return false;
	for (unsigned i = 0; i < bh_min(feed->change_count, MERGE_DEPTH); i++) {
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

void fs_feed_add_full(struct fs_feed *feed, unsigned kind, unsigned flags, struct fs_node *dir,
		      const char *name, struct fs_node *to_dir, const char *to)
{
	struct fs_change *change;

	if (merge(feed, kind, flags, dir, name))
		return;
	change = append(feed, kind);
	change->flags = flags;
	change->queued_ms = bh_now_ms();
	change->at = (struct fs_change_name){ fs_node_get(dir), bh_strdup(name) };
	change->to = (struct fs_change_name){ fs_node_get(to_dir), bh_strdup(to) };
}

void fs_feed_add_file(struct fs_feed *feed, struct fs_node *node, unsigned flags)
{
	struct fs_name *name;

	DL_FOREACH(node->names, name)
		fs_feed_add_full(feed, FS_FEED_WRITE, flags, name->dir, name->text, NULL, NULL);
}

void fs_feed_add_sweep(struct fs_feed *feed, int64_t since_ms)
{
	append(feed, FS_CHANGE_SWEEP)->since_ms = since_ms;
}

static struct fs_change *take_late(struct fs_feed *feed)
{
	struct fs_change *change = feed->late;

	DL_DELETE(feed->late, change);
	feed->late_count--;
	return change;
}

/* Drops every late change. Their watchers get IN_Q_OVERFLOW instead. */
static void drop_late(struct fs_feed *feed)
{
	while (feed->late) {
		fs_missed_change(&feed->missed, feed->late);
		change_free(feed, take_late(feed));
	}
}

/* Moves a change to the late queue. The caches no longer need it, but a watcher may. */
static void make_late(struct fs_feed *feed, struct fs_change *change)
{
	unqueue(feed, change);
	change->flags &= ~FS_FEED_DATA;
	change->late = true;
	if (change->kind == FS_FEED_REFRESH) {
		change_free(feed, change);
		return;
	}
	if (feed->late_count == LATE_MAX)
		drop_late(feed);
	DL_APPEND(feed->late, change);
	feed->late_count++;
}

/*
 * Makes every queued change late, and queues FS_FEED_LOST and a sweep instead. Those take the place
 * of the first change, so that a barrier which came after a change still comes after them.
 */
static void skip_ahead(struct fs_feed *feed)
{
	struct fs_change *change, *next, *after = NULL;
	bool has_lost = false, passed = false;

	DL_FOREACH_SAFE(feed->changes, change, next) {
		has_lost |= change->kind == FS_FEED_LOST;
		passed |= change->queued_ms != 0;
		if (change->queued_ms) {
			make_late(feed, change);
		} else if (passed) {
			DL_DELETE(feed->changes, change);
			DL_APPEND(after, change);
		}
	}
	if (!has_lost) {
		append(feed, FS_FEED_LOST);
		fs_feed_add_sweep(feed, BH_FOREVER);
	}
	DL_CONCAT(feed->changes, after);
}

void fs_feed_lost(struct fs_feed *feed)
{
	fs_missed_all(&feed->missed);
	skip_ahead(feed);
}

bool fs_feed_report_missed(struct fs_feed *feed)
{
	if (!fs_missed_has_new(&feed->missed))
		return false;
	if (!fs_missed_begin_report(&feed->missed))
		return true;
	append(feed, FS_FEED_OVERFLOW);
	return false;
}

static bool is_swept(const struct fs_node *node, const struct fs_change *sweep)
{
	if (!node->lookups || sweep->since_ms == BH_FOREVER)
		return node->lookups;
	return node->brief_ms && (int32_t)(node->brief_ms - (uint32_t)sweep->since_ms) >= 0;
}

static struct fs_change *prepend(struct fs_feed *feed, unsigned kind, const struct fs_name *name)
{
	struct fs_change *change = bh_new(struct fs_change);

	change->kind = kind;
	change->at = (struct fs_change_name){ fs_node_get(name->dir), bh_strdup(name->text) };
	DL_PREPEND(feed->changes, change);
	feed->change_count++;
	return change;
}

/* Puts the refreshes of the next node in front of a sweep. Returns false at the sweep's end. */
static bool advance_sweep(struct fs_feed *feed, struct fs_change *sweep)
{
	bool all = sweep->since_ms == BH_FOREVER;
	struct fs_node *node;
	struct fs_name *name;

	do
		node = fs_ids_next(&feed->nodes->ids, &sweep->cursor);
	while (node && !is_swept(node, sweep));
	if (!node)
		return false;
	DL_FOREACH(node->names, name) {
		bool data = all && S_ISREG(node->identity.type);

		if (data || node->bind_source)
			prepend(feed, FS_FEED_WRITE, name)->flags = data ? FS_FEED_DATA : 0;
		if (!data || node->bind_source)
			prepend(feed, FS_FEED_REFRESH, name);
	}
	return true;
}

/*
 * Appends a directory's path and a name to a message. Returns -ENOENT if no path leads to the
 * directory. A write to a bind source names the source itself, not the name that it is mounted on.
 */
static int append_path(struct fs_feed *feed, unsigned kind, const struct fs_change_name *entry,
		       char **out)
{
	const struct fs_node *bind_source =
		kind == FS_FEED_WRITE ? fs_bind_source_at(feed->nodes, entry->dir, entry->name)
				      : NULL;
	char buffer[PATH_MAX], *path, *name = entry->name;
	int result = fs_guest_path(feed->nodes, bind_source ?: entry->dir, buffer, &path);

	if (result < 0)
		return result;
	if (bind_source) {
		name = strrchr(path, '/');
		*name++ = '\0';
	}
	*out = stpcpy(stpcpy(*out, path) + 1, name) + 1;
	return 0;
}

/* Fills in a change's message. Returns its size, or 0 if there is nothing to say. */
static size_t encode(struct fs_feed *feed, const struct fs_change *change,
		     struct fs_feed_change *out)
{
	char *end = out->text;
	int result = 0;

	out->kind = change->kind;
	out->flags = change->flags & ~FS_CHANGE_IF_TRUE;
	if (change->kind == FS_FEED_OVERFLOW)
		end = fs_missed_encode(&feed->missed, out);
	if (change->kind == FS_FEED_WAITERS)
		end = feed->upcalls->encode_waiters(feed->upcalls->context, out);
	if (change->kind == FS_FEED_MOUNT) {
		out->mount.pid = change->pid;
		end = fs_stub_encode(feed->nodes, change->at.dir, change->at.name, &out->mount);
		return end ? (size_t)(end - (char *)out) : 0;
	}
	if (change->at.dir)
		result = append_path(feed, change->kind, &change->at, &end);
	if (change->to.dir && result == 0)
		result = append_path(feed, change->kind, &change->to, &end);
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

/*
 * Tells whether a change comes before a late one to the same name, which would mislead a watcher.
 */
static bool overtakes(const struct fs_feed *feed, const struct fs_change *change)
{
	const struct fs_change *late;

	if (change->late || !fs_change_alters_name(change))
		return false;
	DL_FOREACH(feed->late, late) {
		if (fs_change_alters_name(late) &&
		    (concerns(late, &change->at) || concerns(late, &change->to)))
			return true;
	}
	return false;
}

/* Handles the first entry of the queue. Returns false if the rest must wait for the agent. */
static bool deliver_first(struct fs_feed *feed)
{
	struct fs_change *change = feed->changes;
	struct fs_feed_change message;
	size_t size;

	if (change->kind == FS_CHANGE_SWEEP) {
		if (advance_sweep(feed, change))
			return true;
	} else if (change->kind == FS_CHANGE_BARRIER) {
		fs_parked_finish(bh_take(&change->parked), change->result, NULL, 0);
	} else if (!feed->fetch) {
		return false;
	} else if ((size = encode(feed, change, &message))) {
		if (overtakes(feed, change))
			fs_missed_change(&feed->missed, change);
		feed->replaying = unqueue(feed, change);
		fs_parked_finish(bh_take(&feed->fetch), 0, &message, size);
		return false;
	}
	fs_missed_change(&feed->missed, change);
	change_free(feed, unqueue(feed, change));
	return true;
}

static bool is_behind(const struct fs_feed *feed)
{
	const struct fs_change *first = feed->changes;

	return feed->change_count > CHANGES_MAX ||
	       (feed->change_count > BEHIND_COUNT && first->queued_ms &&
		bh_now_ms() - first->queued_ms > BEHIND_MS);
}

static void resume_late(struct fs_feed *feed)
{
	struct fs_change *change = take_late(feed);

	DL_APPEND(feed->changes, change);
	feed->change_count++;
}

void fs_feed_deliver(struct fs_feed *feed)
{
	if (is_behind(feed))
		skip_ahead(feed);
	while (!feed->replaying) {
		if (!feed->changes && feed->late && feed->fetch)
			resume_late(feed);
		if (!feed->changes || !deliver_first(feed))
			return;
	}
}

static bool removes(const struct fs_change *change, const struct fs_node *dir, const char *name)
{
	return change && change->kind == FS_FEED_REMOVE && is_at(change, dir, name);
}

/* Searches a queue from its newest change, since a lookup races with those. */
static bool has_removal(const struct fs_change *queue, const struct fs_node *dir, const char *name)
{
	const struct fs_change *change = queue;

	for (unsigned i = 0; queue && i < SEARCH_DEPTH; i++) {
		change = change->prev;
		if (removes(change, dir, name))
			return true;
		if (change == queue)
			break;
	}
	return false;
}

/* A late removal counts too: the guest keeps its old names until the sweep has reached them. */
bool fs_feed_will_remove(struct fs_feed *feed, const struct fs_node *dir, const char *name)
{
	return removes(feed->replaying, dir, name) || has_removal(feed->changes, dir, name) ||
	       has_removal(feed->late, dir, name);
}

bool fs_feed_is_inspecting_waiters(const struct fs_feed *feed)
{
	return feed->replaying && feed->replaying->kind == FS_FEED_WAITERS;
}

bool fs_feed_has_pending(const struct fs_feed *feed)
{
	return feed->changes ||
	       (feed->replaying && !feed->replaying->late && !fs_feed_is_inspecting_waiters(feed));
}

void fs_feed_add_barrier(struct fs_feed *feed, struct fs_parked *parked)
{
	append(feed, FS_CHANGE_BARRIER)->parked = parked;
	fs_feed_deliver(feed);
}

void fs_feed_request_mount(struct fs_feed *feed, const struct fs_name *stub, uint32_t pid,
			   struct fs_parked *parked)
{
	struct fs_change *change = append(feed, FS_FEED_MOUNT);

	change->pid = pid;
	change->at = (struct fs_change_name){ fs_node_get(stub->dir), bh_strdup(stub->text) };
	change = append(feed, FS_CHANGE_BARRIER);
	change->parked = parked;
	change->result = -ESTALE;
	fs_feed_deliver(feed);
}

int fs_feed_next(struct fs_feed *feed, struct fs_request *request)
{
	fs_guard(feed->core);

	if (request->room < request->reply_size + sizeof(struct fs_feed_change))
		return -EINVAL;
	if (feed->fetch)
		return -EBUSY;
	feed->fetch = fs_park(request, FS_PARK_FEED);
	feed->replayer_pid = request->header.pid;
	if (feed->replaying && !feed->replaying->replayed)
		fs_missed_change(&feed->missed, feed->replaying);
	change_free(feed, bh_take(&feed->replaying));
	fs_feed_deliver(feed);
	return FS_LATER;
}

void fs_feed_clear(struct fs_feed *feed)
{
	while (feed->late)
		resume_late(feed);
	while (feed->changes)
		change_free(feed, unqueue(feed, feed->changes));
	change_free(feed, bh_take(&feed->replaying));
	fs_parked_abandon(bh_take(&feed->fetch));
	fs_missed_clear(&feed->missed);
	feed->replayer_pid = 0;
}
