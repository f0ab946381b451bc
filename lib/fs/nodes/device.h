/*
 * The device nodes that a guest makes. The host must never get a usable one, so each is an empty
 * regular file there, with an extended attribute that no guest can set by itself.
 */
#pragma once

#include "fs/core/fd.h"

/* Makes one. mode has its type, and number is in FUSE's form. Returns 0 or -errno. */
int fs_device_make(int dir_fd, const char *name, mode_t mode, uint32_t number);

/* Does the work of fs_stat, but describes such a file as the node that it stands for. */
int fs_stat_for_guest(int dir_fd, const char *name, struct statx *out);
