#include "fs/feed/missed.h"

#include "base/alloc.h"

struct node_set {
	bool all;
	size_t count;
	uint64_t ids[FS_FEED_NODES_MAX];
};

/* A report holds only the nodes noted before it was queued, whose changes come before it too. */
struct fs_missed_sets {
	struct node_set noted, queued;
};

static bool is_empty(const struct node_set *set)
{
	return !set->all && set->count == 0;
}

static struct node_set *noted(struct fs_missed *missed)
{
	missed->sets = missed->sets ?: bh_new(struct fs_missed_sets);
	return &missed->sets->noted;
}

void fs_missed_node(struct fs_missed *missed, const struct fs_node *node)
{
	struct node_set *set = noted(missed);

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

static void add_name(struct fs_missed *missed, const struct fs_change_name *entry)
{
	struct fs_name *name = fs_name_find(missed->nodes, entry->dir, entry->name);

	fs_missed_node(missed, entry->dir);
	if (name)
		fs_missed_node(missed, name->node);
}

static bool raises_event(const struct fs_change *change)
{
	if (change->kind == FS_FEED_WRITE)
		return change->flags & (FS_FEED_MODIFY | FS_FEED_ATTRIB | FS_FEED_CLOSE);
	return fs_change_alters_name(change) && !(change->flags & FS_CHANGE_IF_TRUE);
}

void fs_missed_change(struct fs_missed *missed, const struct fs_change *change)
{
	if (!raises_event(change))
		return;
	add_name(missed, &change->at);
	if (change->to.dir)
		add_name(missed, &change->to);
}

void fs_missed_all(struct fs_missed *missed)
{
	noted(missed)->all = true;
}

bool fs_missed_has_new(const struct fs_missed *missed)
{
	return missed->sets && !is_empty(&missed->sets->noted);
}

bool fs_missed_begin_report(struct fs_missed *missed)
{
	struct fs_missed_sets *sets = missed->sets;

	if (!is_empty(&sets->queued))
		return false;
	sets->queued = sets->noted;
	sets->noted = (struct node_set){ 0 };
	return true;
}

char *fs_missed_encode(struct fs_missed *missed, struct fs_feed_change *out)
{
	struct node_set *set = &missed->sets->queued;
	size_t count = set->all ? 0 : set->count;

	memcpy(out->nodes, set->ids, count * sizeof(*set->ids));
	out->nodes[count] = 0;
	*set = (struct node_set){ 0 };
	return (char *)&out->nodes[count + 1];
}

void fs_missed_clear(struct fs_missed *missed)
{
	free(bh_take(&missed->sets));
}
