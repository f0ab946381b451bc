#include "fs/nodes/mount.h"

#include <linux/magic.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include "base/alloc.h"
#include "base/path.h"

static const uint32_t local_types[] = {
	BTRFS_SUPER_MAGIC, EROFS_SUPER_MAGIC_V1,  EXT4_SUPER_MAGIC,
	F2FS_SUPER_MAGIC,  OVERLAYFS_SUPER_MAGIC, SQUASHFS_MAGIC,
	TMPFS_MAGIC,	   XFS_SUPER_MAGIC,	  0x2fc12fc1, /* zfs */
	0xca451a4e,					      /* bcachefs */
};

void fs_mount_table_init(struct fs_mount_table *table, struct fs_core *core)
{
	table->core = core;
	pthread_mutex_init(&table->lock, NULL);
}

void fs_mount_table_destroy(struct fs_mount_table *table)
{
	bh_mounts_free(&table->known);
}

static bool is_among(uint32_t type, const uint32_t *types, size_t count)
{
	while (count > 0 && types[count - 1] != type)
		count--;
	return count > 0;
}

bool fs_mount_table_read(struct fs_mount_table *table, struct bh_mounts *out)
{
	struct bh_err err;

	return bh_mounts_read_fd(table->core->config.mountinfo_fd, out, &err) == 0;
}

/* Tells whether a tmpfs is devtmpfs, which statfs does not say. In doubt it returns true. */
static bool is_devtmpfs(struct fs_mount_table *table, const struct statx *stat)
{
	bh_guard(&table->lock);
	bh_auto(bh_mounts_free) struct bh_mounts mounts = { 0 };
	const struct bh_mount *mount = fs_mount_table_read(table, &mounts)
					       ? bh_mounts_find_id(&mounts, stat->stx_mnt_id)
					       : NULL;

	return !mount || bh_streq(mount->type, "devtmpfs");
}

int fs_mount_examine(struct fs_mount_table *table, int fd, struct fs_found *found)
{
	struct statfs info;
	uint32_t type;

	if (fstatfs(fd, &info) < 0)
		return -errno;
	type = (uint32_t)info.f_type;
	if (bh_is_kernel_fs_magic(type))
		return -EACCES;
	if ((type == TMPFS_MAGIC || type == RAMFS_MAGIC) && fd != table->core->config.root_fd &&
	    is_devtmpfs(table, &found->stat))
		return -EACCES;
	found->mount = (struct fs_mount){
		.device = fs_device_of(&found->stat),
		.flags = (uint16_t)info.f_flags,
		.read_only = info.f_flags & ST_RDONLY,
		.overlay = type == OVERLAYFS_SUPER_MAGIC,
		.local = is_among(type, local_types, bh_countof(local_types)),
	};
	return 0;
}

static int compare_paths(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static size_t sort_uniquely(char **paths, size_t count)
{
	size_t kept = 0;

	if (count)
		qsort(paths, count, sizeof(*paths), compare_paths);
	for (size_t i = 0; i < count; i++) {
		if (kept && bh_streq(paths[i], paths[kept - 1]))
			free(paths[i]);
		else
			paths[kept++] = paths[i];
	}
	return kept;
}

size_t fs_mounts_within(struct fs_mount_table *table, const char *top, char ***out)
{
	bh_guard(&table->lock);
	bh_auto(bh_mounts_free) struct bh_mounts mounts = { 0 };
	size_t count = 0;

	*out = NULL;
	if (!fs_mount_table_read(table, &mounts))
		return 0;
	for (size_t i = 0; i < mounts.count; i++) {
		if (bh_path_within(mounts.items[i].point, top))
			bh_strings_add(out, &count, mounts.items[i].point);
	}
	return sort_uniquely(*out, count);
}
