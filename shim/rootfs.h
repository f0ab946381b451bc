/* A snapshotter's mounts, on BUNDLE/rootfs in the host's namespace. */
#pragma once

#include "base/err.h"
#include "task.pb-c.h"

/* After a failure, some may be mounted. */
int rootfs_mount(const char *bundle, Task__Mount *const *mounts, size_t count, struct bh_err *err);

/* It may be repeated. */
int rootfs_unmount(const char *bundle, struct bh_err *err);

/*
 * The kernel takes one page of options, which an image of many layers exceeds. Makes each folder of
 * a "lowerdir=" option relative to the folder that they share, and returns that for the caller to
 * free. Returns NULL for any other option.
 */
char *rootfs_shorten_layers(char *option);
