#include "sysctl.h"

#include <fnmatch.h>

#include "base/alloc.h"
#include "base/file.h"

#define ROOT "/proc/sys/"

/* The first that matches counts. */
static const struct {
	const char *pattern;
	enum sysctl_stage stage;
} stages[] = {
	{ ROOT "net/ipv[46]/@(conf|neigh)/@(all|default|lo)/*", SYSCTL_GUEST },
	{ ROOT "net/ipv[46]/@(conf|neigh)/*", SYSCTL_INTERFACE },
	{ ROOT "kernel/@(msg|sem|shm)*", SYSCTL_IPC },
	{ ROOT "fs/mqueue/*", SYSCTL_IPC },
};

char *sysctl_path(const char *key)
{
	char *path = bh_format(ROOT "%s", key);

	if (key[strcspn(key, "./")] == '/')
		return path;
	for (char *next = path + strlen(ROOT); (next = strpbrk(next, "./")); next++)
		*next = *next == '.' ? '/' : '.';
	return path;
}

enum sysctl_stage sysctl_stage_of(const char *path)
{
	for (size_t i = 0; i < bh_countof(stages); i++)
		if (fnmatch(stages[i].pattern, path, FNM_EXTMATCH) == 0)
			return stages[i].stage;
	return SYSCTL_GUEST;
}

int sysctl_apply(const Oci__Spec *spec, enum sysctl_stage stage, struct bh_err *err)
{
	for (size_t i = 0; i < spec->linux_->n_sysctl; i++) {
		const Oci__StringEntry *entry = spec->linux_->sysctl[i];
		bh_auto(bh_freep) char *path = sysctl_path(entry->key);

		if (sysctl_stage_of(path) == stage &&
		    bh_write_setting(AT_FDCWD, path, entry->value, err) < 0)
			return bh_wrap(err, "sysctl %s", entry->key);
	}
	return 0;
}
