#include "fs/nodes/located.h"

#include <utlist.h>

#include "base/alloc.h"

struct fs_located_mount {
	struct fs_node *node; /* holds a reference */
	uint64_t id;
	struct fs_located_mount *next;
};

void fs_located_init(struct fs_located *located, struct fs_nodes *nodes)
{
	*located = (struct fs_located){ nodes->core, nodes };
}

bool fs_located_has_volume(struct fs_located *located, uint32_t device)
{
	fs_guard(located->core);
	const struct fs_located_mount *mount;

	LL_FOREACH(located->mounts, mount) {
		const struct fs_node *node = mount->node;

		if (fs_is_dir(node) && node->mount.device == device &&
		    node->mount.superblock == FS_SUPERBLOCK_VOLUMES)
			return true;
	}
	return false;
}

void fs_located_add(struct fs_located *located, struct fs_node *node, uint64_t mount_id)
{
	struct fs_located_mount *mount;

	LL_FOREACH(located->mounts, mount) {
		if (mount->node == node && mount->id == mount_id)
			return;
	}
	mount = bh_new(struct fs_located_mount);
	*mount = (struct fs_located_mount){ fs_node_get(node), mount_id };
	LL_PREPEND(located->mounts, mount);
}

struct fs_node *fs_located_find(const struct fs_located *located, uint32_t number)
{
	struct fs_located_mount *mount;

	LL_SEARCH_SCALAR(located->mounts, mount, node->mount.number, number);
	return mount ? mount->node : NULL;
}

void fs_located_prune(struct fs_located *located, const struct bh_mounts *mounts)
{
	for (struct fs_located_mount **link = &located->mounts, *mount; (mount = *link);) {
		if (bh_mounts_find_id(mounts, mount->id)) {
			link = &mount->next;
			continue;
		}
		*link = mount->next;
		fs_node_put(located->nodes, mount->node);
		free(mount);
	}
}

void fs_located_clear(struct fs_located *located)
{
	fs_located_prune(located, &(struct bh_mounts){ 0 });
}
