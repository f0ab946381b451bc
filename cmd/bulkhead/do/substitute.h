/*
 * A substitute is what a sandbox sees under the name of a hidden file, as if it had made that file
 * itself. It lies in a store of protocol/held.h. Paths are absolute, and no symlink is followed.
 */
#pragma once

#include "base/buffer.h"

/*
 * unprotected_length is how much of the path leads to the nearest folder that is not protected. It
 * leaves a file of the sandbox's own as it is. Returns false, with errno, if it fails.
 */
bool substitute_put(const char *path, size_t unprotected_length, const struct bh_buf *content);

/* Removes a substitute, unless the sandbox has changed it. */
void substitute_remove(const char *path);
