/* Copies a tree of files, for the tmpcopyup option. */
#pragma once

#include "base/err.h"

/*
 * Copies a directory's contents into another, with owners, modes and times. It follows no symlink.
 */
int copy_tree(int from_fd, int to_fd, struct bh_err *err);
