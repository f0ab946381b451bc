#include "fs/nodes/public.h"

#include <stdio.h>

#include "base/path.h"

static bool is_public_folder(const struct fs_nodes *nodes, const char *name)
{
	const uint32_t number = nodes->public_tree;
	char text[sizeof("4294967295")];

	snprintf(text, sizeof(text), "%u", number);
	return number != 0 && bh_streq(name, text);
}

int fs_public_check(const struct fs_nodes *nodes, const struct fs_node *dir, const char *name,
		    struct fs_found *found)
{
	uint8_t depth = dir->mount.public_depth;

	if (depth == FS_PUBLIC_WITHIN && !bh_is_public(found->stat.stx_mode))
		return -ENOENT;
	if (depth == FS_PUBLIC_FOLDER ||
	    (depth == FS_PUBLIC_ROOT && fs_is_mount_root(&found->stat)) ||
	    (dir == nodes->root && is_public_folder(nodes, name)))
		depth++;
	found->mount.public_depth = depth;
	return 0;
}

bool fs_public_omits(const struct fs_node *dir, int dir_fd, const char *name)
{
	struct statx stat;

	return dir->mount.public_depth == FS_PUBLIC_WITHIN &&
	       (fs_stat(dir_fd, name, &stat) < 0 || !bh_is_public(stat.stx_mode));
}
