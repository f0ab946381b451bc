#include "base/mountinfo.h"

#include <linux/magic.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/path.h"

#define TABLE_SIZE_MAX (64 * BH_MIB)

static const struct {
	const char *name;
	uint32_t magic;
} kernel_file_systems[] = {
	{ "anon_inodefs", ANON_INODE_FS_MAGIC },
	{ "apparmorfs", AAFS_MAGIC },
	{ "binder", BINDERFS_SUPER_MAGIC },
	{ "binfmt_misc", BINFMTFS_MAGIC },
	{ "bpf", BPF_FS_MAGIC },
	{ "cgroup", CGROUP_SUPER_MAGIC },
	{ "cgroup2", CGROUP2_SUPER_MAGIC },
	{ "configfs", 0x62656570 },
	{ "cpuset", CGROUP_SUPER_MAGIC },
	{ "debugfs", DEBUGFS_MAGIC },
	{ "devpts", DEVPTS_SUPER_MAGIC },
	{ "devtmpfs", 0 },
	{ "efivarfs", EFIVARFS_MAGIC },
	{ "fusectl", 0x65735543 },
	{ "mqueue", 0x19800202 },
	{ "nfsd", 0x6e667364 },
	{ "nsfs", NSFS_MAGIC },
	{ "pidfs", 0x50494446 },
	{ "proc", PROC_SUPER_MAGIC },
	{ "pstore", PSTOREFS_MAGIC },
	{ "resctrl", RDTGROUP_SUPER_MAGIC },
	{ "rpc_pipefs", 0x67596969 },
	{ "securityfs", SECURITYFS_MAGIC },
	{ "selinuxfs", SELINUX_MAGIC },
	{ "smackfs", SMACK_MAGIC },
	{ "sysfs", SYSFS_MAGIC },
	{ "tracefs", TRACEFS_MAGIC },
	{ "xenfs", XENFS_SUPER_MAGIC },
};

bool bh_is_kernel_fs_name(const char *name)
{
	for (size_t i = 0; i < bh_countof(kernel_file_systems); i++)
		if (bh_streq(name, kernel_file_systems[i].name))
			return true;
	return false;
}

bool bh_is_kernel_fs_magic(uint32_t magic)
{
	for (size_t i = 0; magic && i < bh_countof(kernel_file_systems); i++)
		if (magic == kernel_file_systems[i].magic)
			return true;
	return false;
}

static const char *next_field(char **line)
{
	char *field = strsep(line, " ");

	if (!field)
		return "";
	bh_unescape_mount_path(field);
	return field;
}

static struct bh_mount parse_line(char *line)
{
	struct bh_mount mount = { .id = strtoull(next_field(&line), NULL, 10) };

	mount.parent_id = strtoull(next_field(&line), NULL, 10);
	mount.device = next_field(&line);
	mount.root = next_field(&line);
	mount.point = next_field(&line);
	mount.options = next_field(&line);
	while (line && !bh_streq(next_field(&line), "-"))
		;
	mount.type = next_field(&line);
	next_field(&line); /* its source */
	mount.fs_options = next_field(&line);
	return mount;
}

int bh_mounts_read(int proc_fd, struct bh_mounts *out, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = openat(proc_fd, "mountinfo", O_RDONLY | O_CLOEXEC);

	return fd < 0 ? bh_fail(err, errno, "open mountinfo") : bh_mounts_read_fd(fd, out, err);
}

int bh_mounts_read_fd(int fd, struct bh_mounts *out, struct bh_err *err)
{
	bh_mounts_free(out);
	if (lseek(fd, 0, SEEK_SET) < 0)
		return bh_fail(err, errno, "rewind mountinfo");
	if (bh_read_fd(fd, TABLE_SIZE_MAX, &out->text, err) < 0)
		return bh_wrap(err, "mountinfo");
	for (char *rest = (char *)out->text.data, *line; (line = strsep(&rest, "\n")) && *line;) {
		out->items = bh_realloc(out->items, out->count + 1, sizeof(struct bh_mount));
		out->items[out->count++] = parse_line(line);
	}
	return 0;
}

void bh_mounts_free(struct bh_mounts *mounts)
{
	free(bh_take(&mounts->items));
	mounts->count = 0;
	bh_buf_free(&mounts->text);
}

const struct bh_mount *bh_mounts_find(const struct bh_mounts *mounts, const char *path)
{
	const struct bh_mount *found = NULL;

	for (const struct bh_mount *m = mounts->items; m < mounts->items + mounts->count; m++)
		if (bh_path_within(path, m->point) &&
		    (!found || bh_path_within(m->point, found->point)))
			found = m;
	return found;
}

const struct bh_mount *bh_mounts_find_id(const struct bh_mounts *mounts, uint64_t id)
{
	for (size_t i = 0; i < mounts->count; i++)
		if (mounts->items[i].id == id)
			return &mounts->items[i];
	return NULL;
}
