/*
 * The mounts that FS_LOCATE has reported. Their nodes are kept for as long as the host has the
 * mounts, because the agent looks them up only later.
 */
#pragma once

#include "fs/nodes/node.h"

/* The server's lock guards it. */
struct fs_located {
	struct fs_core *core;
	struct fs_nodes *nodes;
	struct fs_located_mount *mounts;
};

void fs_located_init(struct fs_located *located, struct fs_nodes *nodes);

/* Tells whether a container already has a directory of a device on a superblock for volumes. */
bool fs_located_has_volume(struct fs_located *located, uint32_t device);

/* The rest are Locked. */

/* Keeps the node at the root of a mount. mount_id is the kernel's. */
void fs_located_add(struct fs_located *located, struct fs_node *node, uint64_t mount_id);

/* Returns the root of a located mount by the mount's number, or NULL. */
struct fs_node *fs_located_find(const struct fs_located *located, uint32_t number);

/* Releases the mounts that the mount table no longer lists. */
void fs_located_prune(struct fs_located *located, const struct bh_mounts *mounts);
void fs_located_clear(struct fs_located *located);
