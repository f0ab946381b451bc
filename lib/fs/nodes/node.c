#include "fs/nodes/node.h"

#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/mountinfo.h"
#include "fs/feed/feed.h"
#include "fs/mappings/mapped.h"
#include "fs/nodes/superblock.h"
#include "fs/watch/watch.h"

/* An honest guest runs out of memory first: it spends five times as much on each. */
#define NODES_MAX (UINT32_C(1) << 23)

static struct fs_identity identity_of(const struct statx *stat, const struct fs_mount *mount)
{
	/* Copying up, by FUSE too, changes the time of birth. But a symlink is cached for good. */
	bool born = stat->stx_mask & STATX_BTIME &&
		    ((mount->local && !mount->overlay) || S_ISLNK(stat->stx_mode));

	return (struct fs_identity){
		.ino = stat->stx_ino,
		.birth_ns = born ? (uint64_t)stat->stx_btime.tv_sec * BH_NS_PER_S +
					    stat->stx_btime.tv_nsec
				 : 0,
		.device = fs_device_of(stat),
		.type = stat->stx_mode & S_IFMT,
	};
}

static bool fs_node_has_identity(const struct fs_node *node, const struct statx *stat)
{
	struct fs_identity identity = identity_of(stat, &node->mount);

	return memcmp(&identity, &node->identity, sizeof(identity)) == 0;
}

bool fs_node_matches(const struct fs_node *node, const struct statx *stat)
{
	return node->by_name ? (stat->stx_mode & S_IFMT) == node->identity.type
			     : fs_node_has_identity(node, stat);
}

static uint32_t hash_of(const struct fs_found *found)
{
	return fs_hash(found->stat.stx_dev_minor, &found->stat.stx_ino, sizeof(uint64_t));
}

static bool fs_same_superblock(const struct fs_mount *a, const struct fs_mount *b)
{
	return fs_superblock_id(a) == fs_superblock_id(b);
}

static struct fs_node *find_by_identity(struct fs_server *server, const struct fs_found *found)
{
	uint32_t hash = hash_of(found);

	FS_TABLE_FOREACH(&server->identities, hash, link) {
		struct fs_node *node = bh_container_of(link, struct fs_node, link);

		if (!node->by_name && fs_node_has_identity(node, &found->stat) &&
		    (fs_is_dir(node) ? node->mount.number == found->mount.number
				     : fs_same_superblock(&node->mount, &found->mount)))
			return node;
	}
	return NULL;
}

static struct fs_node *find_by_name(struct fs_server *server, const struct fs_node *dir,
				    const char *text, const struct fs_found *found)
{
	struct fs_name *name = dir ? fs_name_find(server, dir, text) : NULL;

	if (!name || !fs_node_matches(name->node, &found->stat))
		return NULL;
	if (name->node->by_name)
		return find_by_identity(server, found) ?: name->node;
	if (fs_is_dir(name->node) && name->node->mount_root != fs_is_mount_root(&found->stat))
		return NULL;
	return name->node;
}

static struct fs_node *make_node(struct fs_server *server, const struct fs_found *found)
{
	struct fs_node *node = bh_new(struct fs_node);
	const struct fs_mount *mount = &found->mount;

	node->id = fs_ids_add(&server->nodes, node);
	node->identity = identity_of(&found->stat, mount);
	node->mount = *mount;
	node->mount_root = fs_is_mount_root(&found->stat);
	if (!mount->number)
		node->mount.number = ++server->last_mount;
	node->by_name = mount->overlay && !mount->read_only && !node->mount_root &&
			!fs_is_dir(node) && found->stat.stx_nlink > 1;
	node->hashed = true;
	fs_table_add(&server->identities, &node->link, hash_of(found));
	return node;
}

/*
 * Tells whether the guest must mount what was found in dir. It must for another superblock, and for
 * a later mount with a restriction that only the guest's kernel can enforce.
 */
static bool needs_mount(const struct fs_node *dir, const struct fs_found *found)
{
	unsigned added = found->mount.flags & ~dir->mount.flags;

	if (!fs_same_superblock(&dir->mount, &found->mount))
		return true;
	return dir->mount.superblock != FS_SUPERBLOCK_NONE && !found->located &&
	       S_ISDIR(found->stat.stx_mode) && added & (ST_NOEXEC | ST_NOSUID | ST_NOSYMFOLLOW);
}

int fs_node_enter(struct fs_server *server, struct fs_node *dir, const char *name,
		  const struct fs_found *found, struct fs_node **out)
{
	struct fs_node *node = find_by_name(server, dir, name, found);
	bool is_new = !node;

	if (!node && bh_max(server->nodes.count, server->names.count) >= NODES_MAX)
		return -ENFILE;
	node = fs_node_get(node ?: find_by_identity(server, found) ?: make_node(server, found));
	if (dir && !fs_name_set(server, dir, name, node, &found->mount)) {
		fs_node_put(server, node);
		return -ESTALE;
	}
	if (is_new && dir && !node->bind_source && needs_mount(dir, found)) {
		node->bind_source = true;
		node->stub = !found->located;
	}
	*out = node;
	return 0;
}

void fs_propagate_copy_up(struct fs_server *server, struct fs_node *node, const struct statx *stat)
{
	if (!node->by_name || !fs_node_has_identity(node, stat))
		return;
	node->by_name = false;
	FS_TABLE_FOREACH(&server->identities, node->link.hash, link) {
		struct fs_node *other = bh_container_of(link, struct fs_node, link);
		struct fs_name *name;

		if (!other->by_name || !fs_node_has_identity(other, stat) ||
		    !fs_same_superblock(&other->mount, &node->mount))
			continue;
		other->superseded = true;
		DL_FOREACH(other->names, name)
			fs_changes_add(server, FS_FEED_REFRESH, name->dir, name->text);
	}
	fs_changes_deliver(server);
}

void invalidate_other_superblocks(struct fs_server *server, const struct fs_node *node)
{
	bool any = false;

	FS_TABLE_FOREACH(&server->identities, node->link.hash, link) {
		struct fs_node *other = bh_container_of(link, struct fs_node, link);

		if (fs_same_superblock(&other->mount, &node->mount) ||
		    memcmp(&other->identity, &node->identity, sizeof(node->identity)) != 0)
			continue;
		other->version = 0;
		fs_mapped_note_external_write(other);
		fs_changes_add_file(server, other, FS_FEED_DATA);
		any = true;
	}
	if (any)
		fs_changes_deliver(server);
}

struct fs_node *fs_node_find(struct fs_server *server, uint64_t id)
{
	struct fs_node *node = fs_ids_find(&server->nodes, id);

	return node && (node->lookups || node == server->root) ? fs_node_get(node) : NULL;
}

void fs_node_unhash(struct fs_server *server, struct fs_node *node)
{
	if (node->hashed)
		fs_table_remove(&server->identities, &node->link);
	node->hashed = false;
}

/* Returns the name's directory, whose reference passes to the caller. */
static struct fs_node *free_name(struct fs_server *server, struct fs_name *name)
{
	struct fs_node *dir = name->dir;

	fs_table_remove(&server->names, &name->link);
	DL_DELETE(name->node->names, name);
	free(name);
	return dir;
}

static void free_node(struct fs_server *server, struct fs_node *node)
{
	fs_node_unhash(server, node);
	fs_cache_drop(server, node);
	fs_watch_detach(server, node);
	fs_ids_remove(&server->nodes, node->id);
	free(node);
}

static bool is_unused(const struct fs_node *node)
{
	return !node->refs && !node->lookups;
}

/* A loop, not recursion: the guest chooses how deep a tree is. */
static void put_dir(struct fs_server *server, struct fs_node *dir)
{
	while (dir && (dir->refs--, is_unused(dir))) {
		struct fs_node *parent = dir->names ? free_name(server, dir->names) : NULL;

		free_node(server, dir);
		dir = parent;
	}
}

void fs_node_put(struct fs_server *server, struct fs_node *node)
{
	if (!node || (node->refs--, !is_unused(node)))
		return;
	while (node->names)
		put_dir(server, free_name(server, node->names));
	free_node(server, node);
}

void fs_node_forget(struct fs_server *server, uint64_t id, uint64_t lookups)
{
	struct fs_node *node = fs_node_find(server, id & ~FS_STUB_BIT);

	if (node)
		node->lookups -= bh_min(lookups, node->lookups);
	fs_node_put(server, node);
}

void fs_nodes_clear(struct fs_server *server)
{
	struct fs_node *node;

	fs_located_prune(server, "");
	for (uint32_t cursor = 0; (node = fs_ids_next(&server->nodes, &cursor));)
		fs_node_forget(server, node->id, UINT64_MAX);
}

static uint32_t hash_name(const struct fs_node *dir, const char *text)
{
	return fs_hash(dir->id, text, strlen(text));
}

struct fs_name *fs_name_find(struct fs_server *server, const struct fs_node *dir, const char *text)
{
	uint32_t hash = hash_name(dir, text);

	FS_TABLE_FOREACH(&server->names, hash, link) {
		struct fs_name *name = bh_container_of(link, struct fs_name, link);

		if (name->dir == dir && bh_streq(name->text, text))
			return name;
	}
	return NULL;
}

void fs_name_unset(struct fs_server *server, struct fs_node *dir, const char *text)
{
	struct fs_name *name = fs_name_find(server, dir, text);

	if (name)
		put_dir(server, free_name(server, name));
}

static bool lies_within(const struct fs_node *dir, const struct fs_node *ancestor)
{
	/* Each name in a directory holds a reference to it, besides the caller's. */
	if (!fs_is_dir(ancestor) || (ancestor->refs == 1 && dir != ancestor))
		return false;
	while (dir && dir != ancestor)
		dir = dir->names ? dir->names->dir : NULL;
	return dir;
}

static struct fs_name *make_name(struct fs_server *server, struct fs_node *dir, const char *text,
				 struct fs_node *node)
{
	size_t size = strlen(text) + 1;
	struct fs_name *name = bh_alloc(1, sizeof(*name) + size);

	name->dir = fs_node_get(dir);
	name->node = node;
	memcpy(name->text, text, size);
	fs_name_unset(server, dir, text);
	if (fs_is_dir(node) && node->names)
		put_dir(server, free_name(server, node->names));
	fs_table_add(&server->names, &name->link, hash_name(dir, text));
	return name;
}

bool fs_name_set(struct fs_server *server, struct fs_node *dir, const char *text,
		 struct fs_node *node, const struct fs_mount *mount)
{
	struct fs_name *name = fs_name_find(server, dir, text);

	if (name && name->node == node)
		DL_DELETE(node->names, name);
	else if (node == server->root || lies_within(dir, node))
		return false;
	else
		name = make_name(server, dir, text, node);
	name->mount = *mount;
	DL_PREPEND(node->names, name);
	return true;
}

static struct fs_node *take_node(struct fs_server *server, struct fs_node *dir, const char *text)
{
	struct fs_name *name = fs_name_find(server, dir, text);
	struct fs_node *node = name ? fs_node_get(name->node) : NULL;

	fs_name_unset(server, dir, text);
	dir->version++;
	return node;
}

void fs_name_move(struct fs_server *server, struct fs_node *from_dir, const char *from,
		  struct fs_node *to_dir, const char *to, bool exchange)
{
	struct fs_node *moved = take_node(server, from_dir, from);
	struct fs_node *replaced = take_node(server, to_dir, to);

	if (moved)
		fs_name_set(server, to_dir, to, moved, &to_dir->mount);
	/* A rename between two links of one file leaves both. */
	if (replaced && (exchange || replaced == moved))
		fs_name_set(server, from_dir, from, replaced, &from_dir->mount);
	fs_node_put(server, moved);
	fs_node_put(server, replaced);
}
