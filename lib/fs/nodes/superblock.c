#include "fs/nodes/superblock.h"

#include <linux/fuse.h>

void fs_superblock_assign(const struct fs_mount_table *table, const struct fs_node *dir,
			  struct fs_found *found)
{
	uint32_t device = fs_device_of(&found->stat);
	struct fs_mount *mount = &found->mount;

	mount->superblock = dir->mount.superblock;
	mount->device = dir->mount.device;
	mount->root_has_main = dir->mount.root_has_main;
	/* Only a directory can have a stub. The files of an overlay may differ in their devices. */
	if (mount->superblock == FS_SUPERBLOCK_NONE ||
	    !(S_ISDIR(found->stat.stx_mode) || found->located) ||
	    (device == mount->device && !fs_is_mount_root(&found->stat)))
		return;
	mount->device = device;
	mount->superblock = device == table->main_device && !mount->root_has_main
				    ? FS_SUPERBLOCK_MAIN
				    : FS_SUPERBLOCK_VOLUMES;
}

uint64_t fs_synthetic_id(const struct fs_mount *mount)
{
	if (mount->superblock <= FS_SUPERBLOCK_MAIN)
		return FS_SYNTHETIC_ID + FS_SUPERBLOCK_MAIN;
	return (uint64_t)mount->device << 32 | (FS_SYNTHETIC_ID + mount->superblock);
}

uint64_t fs_superblock_id(const struct fs_mount *mount)
{
	return mount->superblock <= FS_SUPERBLOCK_MAIN ? FUSE_ROOT_ID : fs_synthetic_id(mount);
}
