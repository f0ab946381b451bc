/* The inode numbers that the guest sees. */
#pragma once

#include "fs/nodes/types.h"

/* The server's lock guards it. It starts as { 0 }, and outlasts a reset. */
struct fs_inode_numbers {
	struct fs_inode_range *ranges;
};

/*
 * Locked. Returns the host's number for a file on the device that its superblock stands for. A file
 * on another device, as in an overlay whose layers are on several, keeps only the low 32 bits,
 * which are those that git records.
 */
uint64_t fs_inode_number(struct fs_inode_numbers *numbers, const struct fs_mount *mount,
			 uint32_t device, uint64_t ino);
void fs_inode_numbers_destroy(struct fs_inode_numbers *numbers);
