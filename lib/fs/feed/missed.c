#include "fs/feed/missed.h"

#include "base/alloc.h"

struct node_set {
	bool all;
	size_t count;
	uint64_t ids[FS_FEED_NODES_MAX];
};

/* A report covers only what was noted before it was queued: the guest's caches are past that. */
struct fs_missed {
	struct node_set noted, queued;
};

static bool is_empty(const struct node_set *set)
{
	return !set->all && set->count == 0;
}

static struct node_set *noted(struct fs_server *server)
{
	server->missed = server->missed ?: bh_new(struct fs_missed);
	return &server->missed->noted;
}

void fs_missed_node(struct fs_server *server, const struct fs_node *node)
{
	struct node_set *set = noted(server);

	if (set->all)
		return;
	for (size_t i = 0; i < set->count; i++) {
		if (set->ids[i] == node->id)
			return;
	}
	if (set->count == bh_countof(set->ids))
		set->all = true;
	else
		set->ids[set->count++] = node->id;
}

static void add_name(struct fs_server *server, const struct fs_change_name *entry)
{
	struct fs_name *name = fs_name_find(server, entry->dir, entry->name);

	fs_missed_node(server, entry->dir);
	if (name)
		fs_missed_node(server, name->node);
}

static bool raises_event(const struct fs_change *change)
{
	if (change->kind == FS_FEED_WRITE)
		return change->flags & (FS_FEED_MODIFY | FS_FEED_ATTRIB | FS_FEED_CLOSE);
	return fs_change_alters_name(change) && !(change->flags & FS_CHANGE_IF_TRUE);
}

void fs_missed_change(struct fs_server *server, const struct fs_change *change)
{
	if (!raises_event(change))
		return;
	add_name(server, &change->at);
	if (change->to.dir)
		add_name(server, &change->to);
}

void fs_missed_all(struct fs_server *server)
{
	noted(server)->all = true;
}

bool fs_missed_report(struct fs_server *server)
{
	struct fs_missed *missed = server->missed;

	if (!missed || is_empty(&missed->noted))
		return false;
	if (!is_empty(&missed->queued))
		return true;
	missed->queued = missed->noted;
	missed->noted = (struct node_set){ 0 };
	fs_changes_add_control(server, FS_FEED_OVERFLOW);
	return false;
}

char *fs_missed_encode(struct fs_server *server, struct fs_feed_change *out)
{
	struct node_set *set = &server->missed->queued;
	size_t count = set->all ? 0 : set->count;

	memcpy(out->nodes, set->ids, count * sizeof(*set->ids));
	out->nodes[count] = 0;
	*set = (struct node_set){ 0 };
	return (char *)&out->nodes[count + 1];
}
