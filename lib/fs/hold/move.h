/* Renames. A folder that cannot move in one step is made anew, and its entries move one by one. */
#pragma once

#include "fs/hold/folder.h"

/* Does what renameat2 does, between folders that are open to change. Returns 0 or -errno. */
int fs_hold_move(struct fs_folder *from, const char *from_name, struct fs_folder *to,
		 const char *to_name, unsigned flags);
