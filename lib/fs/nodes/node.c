#include "fs/nodes/node.h"

#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/mountinfo.h"
#include "fs/nodes/superblock.h"

/* An honest guest runs out of memory before this, since it spends five times as much on a node. */
#define NODES_MAX (UINT32_C(1) << 23)

static struct fs_identity identity_of(const struct statx *stat, const struct fs_mount *mount)
{
	/* A copy-up changes the time of birth. A symlink needs it anyway, being cached for good. */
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

bool fs_node_has_identity(const struct fs_node *node, const struct statx *stat)
{
	struct fs_identity identity = identity_of(stat, &node->mount);

	return memcmp(&identity, &node->identity, sizeof(identity)) == 0;
}

bool fs_node_matches(const struct fs_node *node, const struct statx *stat)
{
	return node->by_name ? (stat->stx_mode & S_IFMT) == node->identity.type
			     : fs_node_has_identity(node, stat);
}

uint32_t fs_content_version(const struct statx *stat)
{
	uint64_t parts[] = { (uint64_t)stat->stx_mtime.tv_sec, stat->stx_mtime.tv_nsec,
			     stat->stx_size };

	return fs_hash(0, parts, sizeof(parts)) ?: 1;
}

bool fs_node_renew_version(struct fs_node *node, const struct statx *stat)
{
	uint32_t version = fs_content_version(stat);
	bool same = node->version == version || (node->version && node->written && node->coherent);

	node->version = version;
	node->written = false;
	return same;
}

static uint32_t hash_of(const struct statx *stat)
{
	return fs_hash(stat->stx_dev_minor, &stat->stx_ino, sizeof(uint64_t));
}

static struct fs_node *find_by_identity(struct fs_nodes *nodes, const struct fs_found *found)
{
	uint32_t hash = hash_of(&found->stat);

	FS_TABLE_FOREACH(&nodes->identities, hash, link) {
		struct fs_node *node = bh_container_of(link, struct fs_node, link);

		if (!node->by_name && fs_node_has_identity(node, &found->stat) &&
		    (fs_is_dir(node) ? node->mount.number == found->mount.number
				     : fs_same_superblock(&node->mount, &found->mount)))
			return node;
	}
	return NULL;
}

static struct fs_node *find_by_name(struct fs_nodes *nodes, const struct fs_node *dir,
				    const char *text, const struct fs_found *found)
{
	struct fs_name *name = dir ? fs_name_find(nodes, dir, text) : NULL;

	if (!name || !fs_node_matches(name->node, &found->stat))
		return NULL;
	if (name->node->by_name)
		return find_by_identity(nodes, found) ?: name->node;
	if (fs_is_dir(name->node) && name->node->mount_root != fs_is_mount_root(&found->stat))
		return NULL;
	return name->node;
}

static struct fs_node *make_node(struct fs_nodes *nodes, const struct fs_found *found)
{
	struct fs_node *node = bh_new(struct fs_node);
	const struct fs_mount *mount = &found->mount;

	node->id = fs_ids_add(&nodes->ids, node);
	node->identity = identity_of(&found->stat, mount);
	node->mount = *mount;
	node->mount_root = fs_is_mount_root(&found->stat);
	if (!mount->number)
		node->mount.number = ++nodes->last_mount;
	node->by_name = mount->overlay && !mount->read_only && !node->mount_root &&
			!fs_is_dir(node) && found->stat.stx_nlink > 1;
	node->hashed = true;
	fs_table_add(&nodes->identities, &node->link, hash_of(&found->stat));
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

int fs_node_enter(struct fs_nodes *nodes, struct fs_node *dir, const char *name,
		  const struct fs_found *found, struct fs_node **out)
{
	struct fs_node *node = find_by_name(nodes, dir, name, found);
	bool is_new = !node;

	if (!node && bh_max(nodes->ids.count, nodes->names.count) >= NODES_MAX)
		return -ENFILE;
	node = fs_node_get(node ?: find_by_identity(nodes, found) ?: make_node(nodes, found));
	if (dir && !fs_name_set(nodes, dir, name, node, &found->mount)) {
		fs_node_put(nodes, node);
		return -ESTALE;
	}
	if (is_new && dir && !node->bind_source && needs_mount(dir, found)) {
		node->bind_source = true;
		node->stub = !found->located;
	}
	*out = node;
	return 0;
}

struct fs_node *fs_node_find(struct fs_nodes *nodes, uint64_t id)
{
	struct fs_node *node = fs_ids_find(&nodes->ids, id);

	return node && (node->lookups || node == nodes->root) ? fs_node_get(node) : NULL;
}

void fs_node_unhash(struct fs_nodes *nodes, struct fs_node *node)
{
	if (node->hashed)
		fs_table_remove(&nodes->identities, &node->link);
	node->hashed = false;
}

struct fs_node *fs_node_of_file(struct fs_nodes *nodes, const struct statx *stat)
{
	uint32_t hash = hash_of(stat);

	FS_TABLE_FOREACH(&nodes->identities, hash, link) {
		struct fs_node *node = bh_container_of(link, struct fs_node, link);

		if (fs_node_has_identity(node, stat))
			return node;
	}
	return NULL;
}

void fs_node_set_file(struct fs_nodes *nodes, struct fs_node *node, const struct statx *stat)
{
	fs_node_unhash(nodes, node);
	fs_cache_drop(&nodes->cache, node);
	node->identity = identity_of(stat, &node->mount);
	node->by_name = false;
	node->hashed = true;
	fs_table_add(&nodes->identities, &node->link, hash_of(stat));
	/* A lookup or a search that has seen the old file starts again. */
	for (struct fs_name *name = node->names; name; name = name->next)
		name->dir->version++;
	nodes->renames++;
}

/* Frees a name. Returns its directory, whose reference passes to the caller. */
static struct fs_node *free_name(struct fs_nodes *nodes, struct fs_name *name)
{
	struct fs_node *dir = name->dir;

	fs_table_remove(&nodes->names, &name->link);
	DL_DELETE(name->node->names, name);
	free(name);
	return dir;
}

static void free_node(struct fs_nodes *nodes, struct fs_node *node)
{
	fs_node_unhash(nodes, node);
	fs_cache_drop(&nodes->cache, node);
	if (node->watch)
		nodes->upcalls->freeing_watched(nodes->upcalls->context, node);
	fs_ids_remove(&nodes->ids, node->id);
	free(node);
}

static bool is_unused(const struct fs_node *node)
{
	return !node->refs && !node->lookups;
}

/* Drops a reference to a directory. It does not recurse, since the guest chooses the depth. */
static void put_dir(struct fs_nodes *nodes, struct fs_node *dir)
{
	while (dir && (dir->refs--, is_unused(dir))) {
		struct fs_node *parent = dir->names ? free_name(nodes, dir->names) : NULL;

		free_node(nodes, dir);
		dir = parent;
	}
}

void fs_node_put(struct fs_nodes *nodes, struct fs_node *node)
{
	if (!node || (node->refs--, !is_unused(node)))
		return;
	while (node->names)
		put_dir(nodes, free_name(nodes, node->names));
	free_node(nodes, node);
}

void fs_node_forget(struct fs_nodes *nodes, uint64_t id, uint64_t lookups)
{
	struct fs_node *node = fs_node_find(nodes, id & ~FS_STUB_BIT);

	if (node)
		node->lookups -= bh_min(lookups, node->lookups);
	fs_node_put(nodes, node);
}

static uint32_t hash_name(const struct fs_node *dir, const char *text)
{
	return fs_hash(dir->id, text, strlen(text));
}

struct fs_name *fs_name_find(struct fs_nodes *nodes, const struct fs_node *dir, const char *text)
{
	uint32_t hash = hash_name(dir, text);

	FS_TABLE_FOREACH(&nodes->names, hash, link) {
		struct fs_name *name = bh_container_of(link, struct fs_name, link);

		if (name->dir == dir && bh_streq(name->text, text))
			return name;
	}
	return NULL;
}

void fs_name_unset(struct fs_nodes *nodes, struct fs_node *dir, const char *text)
{
	struct fs_name *name = fs_name_find(nodes, dir, text);

	if (name)
		put_dir(nodes, free_name(nodes, name));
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

static struct fs_name *make_name(struct fs_nodes *nodes, struct fs_node *dir, const char *text,
				 struct fs_node *node)
{
	size_t size = strlen(text) + 1;
	struct fs_name *name = bh_alloc(1, sizeof(*name) + size);

	name->dir = fs_node_get(dir);
	name->node = node;
	memcpy(name->text, text, size);
	fs_name_unset(nodes, dir, text);
	if (fs_is_dir(node) && node->names)
		put_dir(nodes, free_name(nodes, node->names));
	fs_table_add(&nodes->names, &name->link, hash_name(dir, text));
	return name;
}

bool fs_name_set(struct fs_nodes *nodes, struct fs_node *dir, const char *text,
		 struct fs_node *node, const struct fs_mount *mount)
{
	struct fs_name *name = fs_name_find(nodes, dir, text);

	if (name && name->node == node)
		DL_DELETE(node->names, name);
	else if (node == nodes->root || lies_within(dir, node))
		return false;
	else
		name = make_name(nodes, dir, text, node);
	name->mount = *mount;
	DL_PREPEND(node->names, name);
	return true;
}

static struct fs_node *take_node(struct fs_nodes *nodes, struct fs_node *dir, const char *text)
{
	struct fs_name *name = fs_name_find(nodes, dir, text);
	struct fs_node *node = name ? fs_node_get(name->node) : NULL;

	fs_name_unset(nodes, dir, text);
	dir->version++;
	return node;
}

void fs_name_move(struct fs_nodes *nodes, struct fs_node *from_dir, const char *from,
		  struct fs_node *to_dir, const char *to, bool exchange)
{
	struct fs_node *moved = take_node(nodes, from_dir, from);
	struct fs_node *replaced = take_node(nodes, to_dir, to);

	if (moved)
		fs_name_set(nodes, to_dir, to, moved, &to_dir->mount);
	/* A rename between two links of one file leaves both. */
	if (replaced && (exchange || replaced == moved))
		fs_name_set(nodes, from_dir, from, replaced, &from_dir->mount);
	fs_node_put(nodes, moved);
	fs_node_put(nodes, replaced);
}

void fs_nodes_init(struct fs_nodes *nodes, struct fs_core *core, const struct fs_upcalls *upcalls,
		   unsigned cached_max)
{
	nodes->core = core;
	nodes->upcalls = upcalls;
	nodes->cache = (struct fs_fd_cache){ core, .max = cached_max };
	fs_mount_table_init(&nodes->mounts, core);
	pthread_cond_init(&nodes->renamed, NULL);
}

int fs_nodes_enter_root(struct fs_nodes *nodes)
{
	int fd = nodes->core->config.root_fd;
	struct fs_found found;
	int result = fs_stat(fd, "", &found.stat) ?: fs_mount_examine(&nodes->mounts, fd, &found);

	if (result < 0 || !S_ISDIR(found.stat.stx_mode))
		return result ?: -ENOTDIR;
	return fs_node_enter(nodes, NULL, NULL, &found, &nodes->root);
}

void fs_nodes_clear(struct fs_nodes *nodes)
{
	struct fs_node *node;

	for (uint32_t cursor = 0; (node = fs_ids_next(&nodes->ids, &cursor));)
		fs_node_forget(nodes, node->id, UINT64_MAX);
}

void fs_nodes_destroy(struct fs_nodes *nodes)
{
	fs_node_put(nodes, nodes->root);
	fs_ids_free(&nodes->ids);
	fs_table_free(&nodes->identities);
	fs_table_free(&nodes->names);
	fs_mount_table_destroy(&nodes->mounts);
}
