/* Where in the share a descriptor lies, by the word of the host's kernel and never of the guest. */
#pragma once

#include "fs/core/core.h"

/*
 * Returns the path of a descriptor with these attributes, "" for the share's root, or NULL if none
 * can be trusted. The caller frees it.
 */
char *fs_path_locate(const struct fs_core *core, int fd, const struct statx *stat);

/*
 * Rewrites a path that leads through a store of protocol/held.h into the one that the guest sees.
 * Returns false if it leads through none.
 */
bool fs_path_unstore(char *path);
