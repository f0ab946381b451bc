#include "named/spec.h"

#include "base/alloc.h"
#include "json/json.h"
#include "oci/edit.h"
#include "oci/names.h"
#include "oci/spec.h"

/*
 * With no network namespace, the gate dials from ours. A tmpfs counts against the limit on memory,
 * so /dev/shm needs no small size of its own.
 */
static const char skeleton[] =
	"{\"ociVersion\": \"" OCI_VERSION "\", \"root\": {\"path\": \"disk\"},"
	" \"process\": {\"args\": [\"bulkhead-init\"], \"cwd\": \"/\","
	"  \"user\": {\"uid\": 0, \"gid\": 0, \"umask\": 18}, \"capabilities\": {},"
	"  \"rlimits\": [{\"type\": \"RLIMIT_NOFILE\", \"soft\": 65536, \"hard\": 1048576}]},"
	" \"linux\": {\"resources\": {\"devices\": [{\"allow\": true, \"access\": \"rwm\"}]},"
	"  \"namespaces\": [{\"type\": \"pid\"}, {\"type\": \"ipc\"}, {\"type\": \"uts\"},"
	"   {\"type\": \"mount\"}, {\"type\": \"cgroup\"}]}}";

static const struct {
	const char *type, *destination, *options;
} own_mounts[] = {
	{ "proc", "/proc", "nosuid,noexec,nodev" },
	{ "tmpfs", "/dev", "nosuid,mode=755,size=64m" },
	{ "devpts", "/dev/pts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5" },
	{ "tmpfs", "/dev/shm", "nosuid,nodev,mode=1777,size=16g" },
	{ "mqueue", "/dev/mqueue", "nosuid,noexec,nodev" },
	{ "sysfs", "/sys", "nosuid,noexec,nodev" },
	{ "cgroup", "/sys/fs/cgroup", "nosuid,noexec,nodev" },
};

static void grant_all(Oci__Capabilities *sets)
{
	for (const struct oci_name *each = oci_capabilities; each->name; each++) {
		bh_strings_add(&sets->bounding, &sets->n_bounding, each->name);
		bh_strings_add(&sets->effective, &sets->n_effective, each->name);
		bh_strings_add(&sets->permitted, &sets->n_permitted, each->name);
	}
}

/* The source had no symlink in it. A sandbox that can write its folder may have put one there
 * since. */
static int check_source(const Oci__Mount *mount, struct bh_err *err)
{
	bh_auto(bh_freep) char *real = realpath(mount->source, NULL);

	if (!real)
		return bh_fail(err, errno, "put back %s, which it mounts", mount->source);
	if (!bh_streq(real, mount->source))
		return bh_refuse(
			err, EPERM,
			"the mount of %s now leads to %s by a symlink: put back what was there",
			mount->source, real);
	return 0;
}

int named_spec(const char *name, const Store__Record *record, Oci__Spec **out, struct bh_err *err)
{
	const Store__Sandbox *sandbox = record->sandbox;
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;

	if (json_decode(skeleton, strlen(skeleton), &oci__spec__descriptor, 0, &spec, err) < 0)
		return bh_err_result(err);
	spec->hostname = bh_strdup(name);
	grant_all(spec->process->capabilities);
	if (record->defaults->working_dir)
		bh_strings_add(&spec->process->args, &spec->process->n_args,
			       record->defaults->working_dir);
	for (size_t i = 0; i < bh_countof(own_mounts); i++)
		oci_add_mount(spec,
			      oci_mount_new(own_mounts[i].type, own_mounts[i].type,
					    own_mounts[i].destination, own_mounts[i].options));
	for (size_t i = 0; i < sandbox->n_mounts; i++) {
		if (check_source(sandbox->mounts[i], err) < 0)
			return bh_blame_caller(err);
		oci_add_mount(spec, bh_message_copy(sandbox->mounts[i]));
	}
	oci_sort_mounts(spec);
	if (oci_spec_check(spec, err) < 0)
		return bh_err_result(err);
	*out = bh_take(&spec);
	return 0;
}
