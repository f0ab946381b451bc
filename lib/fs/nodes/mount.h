/* The host's mounts in the share, and which of them the server is willing to serve. */
#pragma once

#include "base/mountinfo.h"
#include "fs/core/core.h"
#include "fs/nodes/types.h"

struct fs_mount_table {
	struct fs_core *core;
	/* Guards known and the offset of config.mountinfo_fd. It is taken before the server's. */
	pthread_mutex_t lock;
	struct bh_mounts known; /* the table as fs_mounts_compare last saw it */
	/* The volumes of this device lie on the main superblock. It is 0 until one is chosen. */
	atomic_uint main_device;
};

void fs_mount_table_init(struct fs_mount_table *table, struct fs_core *core);
void fs_mount_table_destroy(struct fs_mount_table *table);

/* Reads the mounts into *out, and returns false on failure. It needs the table's lock. */
bool fs_mount_table_read(struct fs_mount_table *table, struct bh_mounts *out);

/* Describes the mount whose root is fd. Returns -EACCES for proc, sysfs and their like. */
int fs_mount_examine(struct fs_mount_table *table, int fd, struct fs_found *found);

/* Lists the mount points at and beneath a path, sorted and each once. The caller frees them. */
size_t fs_mounts_within(struct fs_mount_table *table, const char *top, char ***out);
