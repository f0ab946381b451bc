#include "mounts/flags.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

#include "base/alloc.h"

static const struct flag {
	const char *name, *opposite;
	unsigned long bit, statvfs_bit;
	uint64_t attribute;
} all_flags[] = {
	{ "ro", "rw", MS_RDONLY, ST_RDONLY, MOUNT_ATTR_RDONLY },
	{ "nosuid", "suid", MS_NOSUID, ST_NOSUID, MOUNT_ATTR_NOSUID },
	{ "nodev", "dev", MS_NODEV, ST_NODEV, MOUNT_ATTR_NODEV },
	{ "noexec", "exec", MS_NOEXEC, ST_NOEXEC, MOUNT_ATTR_NOEXEC },
	{ "nosymfollow", "symfollow", MS_NOSYMFOLLOW, ST_NOSYMFOLLOW, MOUNT_ATTR_NOSYMFOLLOW },
};

#define for_each_flag(flag) \
	for (const struct flag *flag = all_flags; flag < all_flags + bh_countof(all_flags); flag++)

unsigned long mount_flags_of_fd(int fd)
{
	unsigned long flags = 0;
	struct statvfs status;

	if (fstatvfs(fd, &status) < 0)
		return 0; /* the file server does not serve such a mount */
	for_each_flag(flag) if (status.f_flag & flag->statvfs_bit) flags |= flag->bit;
	return flags;
}

unsigned long mount_flags_of_entry(const struct bh_mount *mount)
{
	bh_auto(bh_freep) char *options = bh_format("%s,%.2s", mount->options, mount->fs_options);
	unsigned long flags = 0;

	for (char *rest = options, *option; (option = strsep(&rest, ","));)
		for_each_flag(flag) if (bh_streq(option, flag->name)) flags |= flag->bit;
	return flags;
}

unsigned long mount_flags_asked(const struct oci_mount_options *options)
{
	unsigned long flags = 0;

	for_each_flag(flag) if ((options->set & flag->bit) ||
				(options->recursive_set & flag->attribute)) flags |= flag->bit;
	return flags;
}

void mount_flags_lift(int mount_fd, const struct oci_mount_options *options)
{
	for_each_flag(flag)
	{
		struct mount_attr change = { .attr_clr = flag->attribute };
		bool recursive = options->recursive_cleared & flag->attribute;

		if (flag->bit != MS_RDONLY && (recursive || (options->cleared & flag->bit)))
			mount_setattr(mount_fd, "", AT_EMPTY_PATH | (recursive ? AT_RECURSIVE : 0),
				      &change, sizeof(change));
	}
}

/*
 * Drops the recursive form of an option. The agent applies those last, so they would outweigh ours.
 */
static void drop_recursive_option(Oci__Mount *mount, const char *name)
{
	size_t kept = 0;

	for (size_t i = 0; i < mount->n_options; i++) {
		if (bh_streq(bh_skip_prefix(mount->options[i], "r"), name))
			free(mount->options[i]);
		else
			mount->options[kept++] = mount->options[i];
	}
	mount->n_options = kept;
}

void mount_flags_impose(Oci__Mount *mount, unsigned long flags)
{
	for_each_flag(flag)
	{
		if (!(flags & flag->bit))
			continue;
		drop_recursive_option(mount, flag->opposite);
		bh_strings_add(&mount->options, &mount->n_options, flag->name);
	}
}
