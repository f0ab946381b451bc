#include "agent/container/sysctl.h"

#include <fnmatch.h>

#include "base/alloc.h"
#include "base/file.h"
#include "oci/sysctl.h"

enum sysctl_stage sysctl_stage_of(const char *path)
{
	const char *interface = oci_sysctl_interface(path);

	if (interface && !bh_skip_prefix(interface, "lo/"))
		return SYSCTL_INTERFACE;
	return fnmatch("@(kernel/@(msg|sem|shm)|fs/mqueue/)*", path, FNM_EXTMATCH) == 0
		       ? SYSCTL_IPC
		       : SYSCTL_GUEST;
}

int sysctl_apply(const Oci__Spec *spec, enum sysctl_stage stage, struct bh_err *err)
{
	for (size_t i = 0; i < spec->linux_->n_sysctl; i++) {
		const Oci__StringEntry *entry = spec->linux_->sysctl[i];
		bh_auto(bh_freep) char *path = oci_sysctl_path(entry->key);
		bh_auto(bh_freep) char *file = bh_format("/proc/sys/%s", path);

		if (sysctl_stage_of(path) == stage &&
		    bh_write_setting(AT_FDCWD, file, entry->value, err) < 0)
			return bh_wrap(err, "sysctl %s", entry->key);
	}
	return 0;
}
