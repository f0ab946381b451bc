#include "fs/watch/propagate.h"

#include <utlist.h>

#include "fs/mappings/mapped.h"
#include "fs/nodes/handle.h"
#include "fs/nodes/superblock.h"

static struct fs_node *alias_in_mount(const struct fs_node *dir, uint32_t mount)
{
	struct fs_node *alias = fs_watch_first_alias(dir);

	while (alias && alias->mount.number != mount)
		alias = alias->next_alias;
	return alias;
}

void fs_propagate_name(struct fs_watches *watches, unsigned kind, bool is_dir,
		       const struct fs_node *at_dir, const char *at, const struct fs_node *to_dir,
		       const char *to)
{
	unsigned flags = is_dir ? FS_FEED_DIR : 0;
	fs_guard(watches->core);

	fs_watch_note_own(watches, at_dir, at, kind, 0);
	if (to)
		fs_watch_note_own(watches, to_dir, to, kind, 0);
	for (struct fs_node *dir = fs_watch_first_alias(at_dir); dir; dir = dir->next_alias) {
		struct fs_node *to_alias = to ? alias_in_mount(to_dir, dir->mount.number) : NULL;

		if (dir != at_dir)
			fs_feed_add_full(watches->feed, to && !to_alias ? FS_FEED_REMOVE : kind,
					 flags, dir, at, to_alias, to_alias ? to : NULL);
	}
	for (struct fs_node *dir = to ? fs_watch_first_alias(to_dir) : NULL; dir;
	     dir = dir->next_alias) {
		if (dir != to_dir && !alias_in_mount(at_dir, dir->mount.number))
			fs_feed_add_full(watches->feed, FS_FEED_CREATE, flags, dir, to, NULL, NULL);
	}
	fs_feed_deliver(watches->feed);
}

/* Returns the name that a change came by: its writer's, or else the one that was looked up last. */
static struct fs_name *name_in_use(const struct fs_node *node)
{
	struct fs_handle *handle;
	struct fs_name *name = NULL;

	DL_SEARCH_SCALAR(node->handles, handle, writable, true);
	if (handle)
		DL_SEARCH_SCALAR(node->names, name, mount.number, handle->mount);
	return name ?: node->names;
}

static void invalidate_other_superblocks(struct fs_watches *watches, const struct fs_node *node)
{
	bool any = false;

	FS_TABLE_FOREACH(&watches->nodes->identities, node->link.hash, link) {
		struct fs_node *other = bh_container_of(link, struct fs_node, link);

		if (fs_same_superblock(&other->mount, &node->mount) ||
		    memcmp(&other->identity, &node->identity, sizeof(node->identity)) != 0)
			continue;
		other->version = 0;
		fs_mapped_note_external_write(other);
		fs_feed_add_file(watches->feed, other, FS_FEED_DATA);
		any = true;
	}
	if (any)
		fs_feed_deliver(watches->feed);
}

void fs_propagate_write(struct fs_watches *watches, struct fs_node *node, unsigned flags)
{
	fs_guard(watches->core);
	struct fs_name *name = name_in_use(node);

	node->written |= flags != FS_FEED_CLOSE;
	fs_watch_note_own(watches, node, "", FS_FEED_WRITE, flags);
	if (name)
		fs_watch_note_own(watches, name->dir, name->text, FS_FEED_WRITE, flags);
	if (flags & FS_FEED_MODIFY)
		invalidate_other_superblocks(watches, node);
	if (!name || !fs_watch_is_shared(name->dir))
		return;
	for (struct fs_node *dir = fs_watch_first_alias(name->dir); dir; dir = dir->next_alias) {
		if (dir != name->dir)
			fs_feed_add_full(watches->feed, FS_FEED_WRITE, flags, dir, name->text, NULL,
					 NULL);
	}
	fs_feed_deliver(watches->feed);
}

void fs_propagate_copy_up(struct fs_watches *watches, struct fs_node *node,
			  const struct statx *stat)
{
	if (!node->by_name || !fs_node_has_identity(node, stat))
		return;
	node->by_name = false;
	FS_TABLE_FOREACH(&watches->nodes->identities, node->link.hash, link) {
		struct fs_node *other = bh_container_of(link, struct fs_node, link);
		struct fs_name *name;

		if (!other->by_name || !fs_node_has_identity(other, stat) ||
		    !fs_same_superblock(&other->mount, &node->mount))
			continue;
		other->superseded = true;
		DL_FOREACH(other->names, name)
			fs_feed_add(watches->feed, FS_FEED_REFRESH, name->dir, name->text);
	}
	fs_feed_deliver(watches->feed);
}
