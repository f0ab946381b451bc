/* Whether a folder may be renamed in one step, with all that is in it. */
#pragma once

#include "fs/hold/folder.h"

/* Each level of a walk or a move holds descriptors. */
#define FS_CARRY_DEPTH_MAX 64

/* Where a file lies before or after a move. */
struct fs_position {
	const char *path;
	bool stored;
};

/*
 * It may if the host would see no protected file or repository come or go, and the guest no hidden
 * file. site is where the folder is now.
 */
bool fs_can_carry(const struct fs_tree *tree, const struct fs_site *site, struct fs_position from,
		  struct fs_position to);
