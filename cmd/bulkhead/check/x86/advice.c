#include "../advice.h"

#include "base/alloc.h"

/*
 * KVM gives each VM a kernel thread that recovers huge pages, and moves it into the VM's cgroup.
 * From Linux 6.0 such a move waits for an RCU grace period, unless any hierarchy is mounted with
 * favordynmods. From 6.12 the thread is born in the cgroup.
 */
static bool waits_for_cgroup(const char *kernel_release)
{
	const char *minor = bh_skip_prefix(kernel_release, "6.");

	return minor && strtoul(minor, NULL, 10) < 12;
}

char *advice_favordynmods(const char *kernel_release, const char *nx_huge_pages,
			  const struct bh_mounts *mounts)
{
	const char *unified = NULL;

	if (!waits_for_cgroup(kernel_release) || bh_skip_prefix(nx_huge_pages, "never"))
		return NULL;
	for (size_t i = 0; i < mounts->count; i++) {
		const struct bh_mount *mount = &mounts->items[i];

		if (bh_skip_prefix(mount->type, "cgroup") &&
		    strstr(mount->fs_options, "favordynmods"))
			return NULL;
		if (!unified && bh_streq(mount->type, "cgroup2"))
			unified = mount->point;
	}
	if (unified)
		return bh_format("mount -o remount,favordynmods %s", unified);
	return bh_strdup("mount --mkdir -t cgroup2 -o favordynmods none /run/cgroup2");
}
