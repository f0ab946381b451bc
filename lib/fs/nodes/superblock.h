/*
 * The guest's superblocks. Each has a device number and a page cache of its own, so there is one
 * for each host file system that holds volumes, and another for each that holds roots.
 *
 * FUSE makes a superblock when the guest enters a directory that is flagged as a submount. But it
 * makes a new one for each mount that the directory is entered through, and stat alone does not
 * enter it. So the flagged directories are synthetic, and lie in the share's root, where only the
 * agent enters them. Each lists, by their ids, the nodes at which its superblock begins. Those are
 * the bind sources: the agent bind-mounts each onto its place in the container.
 *
 * A bind source that appears while the container runs, such as a new mount or a btrfs subvolume,
 * shows a stub in its place, which works like an automount point. A thread that touches the stub
 * waits until the agent has mounted over it, and then repeats its lookup. A later mount that adds a
 * flag such as noexec is a bind source too, even on its parent's superblock.
 */
#pragma once

#include "fs/nodes/mount.h"
#include "protocol/fs_bridge.h"

/* With this bit set, a node's id names the node's stub. */
#define FS_STUB_BIT (UINT64_C(1) << 30)

/* A synthetic directory's id has a device in its high half, and this plus a kind in its low one. */
#define FS_SYNTHETIC_ID UINT32_C(0xfffffff0)

/* Decides on which superblock a file that was found in dir lies. It needs no lock. */
void fs_superblock_assign(const struct fs_mount_table *table, const struct fs_node *dir,
			  struct fs_found *found);

/* Returns the node id of the synthetic directory that lists a mount's bind sources. */
uint64_t fs_synthetic_id(const struct fs_mount *mount);

/* Returns the node id of the root of a mount's superblock. */
uint64_t fs_superblock_id(const struct fs_mount *mount);

static inline bool fs_same_superblock(const struct fs_mount *a, const struct fs_mount *b)
{
	return fs_superblock_id(a) == fs_superblock_id(b);
}
