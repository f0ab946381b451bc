/* The host's mounts in the share: which of them we serve, and which have come or gone. */
#pragma once

#include "fs/nodes/node.h"

/* Describes the mount whose root fd is. -EACCES for proc, sysfs and the kernel's other own. */
int fs_mount_examine(struct fs_server *server, int fd, struct fs_found *found);

/* Lists the mount points at and beneath a path, sorted and each once. The caller frees them. */
size_t fs_mounts_within(struct fs_server *server, const char *top, char ***out);

/* Has the guest look again at each place where a mount came or went since the last call. */
void fs_mounts_compare(struct fs_server *server);
