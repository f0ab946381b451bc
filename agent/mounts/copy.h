/* Copying a tree, for tmpcopyup. */
#pragma once

#include "base/err.h"

/* Copies what one directory holds into another, with owners, modes and times. Follows no symlink.
 */
int copy_tree(int from_fd, int to_fd, struct bh_err *err);
