/* Locks on shared files, for a checkpoint. The host holds them, so criu cannot see them. */
#pragma once

#include "base/err.h"

/*
 * Adds a frozen container's locks to criu's own list in the image, from which a restore takes them
 * again. Unless allowed is set, any such lock is an error.
 */
int locks_save(int group_fd, int images_fd, bool allowed, struct bh_err *err);
