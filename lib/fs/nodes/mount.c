#include "fs/nodes/mount.h"

#include <linux/magic.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/mountinfo.h"
#include "base/path.h"

#define MOUNTINFO_MAX (64 * BH_MIB)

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
	free(table->known);
}

static bool is_among(uint32_t type, const uint32_t *types, size_t count)
{
	while (count > 0 && types[count - 1] != type)
		count--;
	return count > 0;
}

char *fs_mount_table_read(struct fs_mount_table *table)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	int fd = table->core->config.mountinfo_fd;
	struct bh_err err;

	bh_buf_append(&text, "\n", 1);
	if (lseek(fd, 0, SEEK_SET) < 0 || bh_read_fd(fd, MOUNTINFO_MAX, &text, &err) < 0)
		return NULL;
	return (char *)bh_take(&text.data);
}

/* Tells whether a tmpfs is devtmpfs, which statfs does not say. In doubt it returns true. */
static bool is_devtmpfs(struct fs_mount_table *table, const struct statx *stat)
{
	bh_guard(&table->lock);
	bh_auto(bh_freep) char *mounts = fs_mount_table_read(table);
	const char *line, *type;
	char start[24];

	snprintf(start, sizeof(start), "\n%llu ", stat->stx_mnt_id);
	line = mounts ? strstr(mounts, start) : NULL;
	type = line ? strstr(line, " - ") : NULL;
	return !type || bh_skip_prefix(type, " - devtmpfs ");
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
	bh_auto(bh_freep) char *mounts = fs_mount_table_read(table);
	size_t count = 0;

	*out = NULL;
	for (char *rest = mounts, *line; (line = strsep(&rest, "\n"));) {
		char *point = NULL;

		for (int field = 1; field <= 5; field++)
			point = strsep(&line, " ");
		if (point)
			bh_unescape_mount_path(point);
		if (point && bh_path_within(point, top))
			bh_strings_add(out, &count, point);
	}
	return sort_uniquely(*out, count);
}
