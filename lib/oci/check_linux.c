#include <fnmatch.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "oci/check.h"
#include "oci/names.h"
#include "oci/sysctl.h"

#define ID_MAPPINGS_MAX 340 /* user_namespaces(7) */

static int check_namespaces(const Oci__Linux *section, struct bh_err *err)
{
	int seen = 0;

	for (size_t i = 0; i < section->n_namespaces; i++) {
		Oci__Namespace *namespace = section->namespaces[i];
		int flag = oci_value_of(oci_namespaces, namespace->type);

		drop_if_empty(&namespace->path);
		if (flag < 0)
			return bh_refuse(err, EINVAL,
					 "linux.namespaces[%zu]: namespace \"%.64s\" is unknown", i,
					 namespace->type ?: "");
		if (seen & flag)
			return bh_refuse(
				err, EINVAL,
				"linux.namespaces[%zu]: malformed spec file: duplicated ns \"%s\"",
				i, namespace->type);
		seen |= flag;
	}
	if ((section->n_masked_paths || section->n_readonly_paths) && !(seen & CLONE_NEWNS))
		return bh_refuse(err, EINVAL,
				 "unable to restrict sys entries without a private MNT namespace");
	return 0;
}

static int check_mappings(Oci__IdMapping **mappings, size_t count, const char *field,
			  struct bh_err *err)
{
	if (count > ID_MAPPINGS_MAX)
		return bh_refuse(err, E2BIG, "%s: more than %d mappings", field, ID_MAPPINGS_MAX);
	for (size_t i = 0; i < count; i++) {
		uint32_t first = bh_max(mappings[i]->container_id, mappings[i]->host_id);

		if (check_range(mappings[i]->size, 1, UINT32_MAX - first, "size", err) < 0)
			return bh_wrap(err, "%s[%zu]", field, i);
	}
	return 0;
}

static int check_user_namespace(const Oci__Spec *spec, struct bh_err *err)
{
	const Oci__Namespace *namespace = oci_find_namespace(spec, "user");
	const Oci__Linux *l = spec->linux_;

	if (!namespace && (l->n_uid_mappings || l->n_gid_mappings))
		return bh_refuse(
			err, EINVAL,
			"user namespace mappings specified, but user namespace isn't enabled in the config");
	if (namespace && !namespace->path && !(l->n_uid_mappings && l->n_gid_mappings))
		return bh_refuse(
			err, EINVAL,
			"user namespaces enabled, but no namespace path to join nor mappings to apply specified");
	if (check_mappings(l->uid_mappings, l->n_uid_mappings, "linux.uidMappings", err) < 0)
		return bh_err_result(err);
	return check_mappings(l->gid_mappings, l->n_gid_mappings, "linux.gidMappings", err);
}

static int check_time_offsets(const Oci__Spec *spec, struct bh_err *err)
{
	if (spec->linux_->n_time_offsets && !oci_find_namespace(spec, "time"))
		return bh_refuse(
			err, EINVAL,
			"time namespace offsets specified, but time namespace isn't enabled in the config");
	for (size_t i = 0; i < spec->linux_->n_time_offsets; i++) {
		const Oci__TimeOffsetEntry *offset = spec->linux_->time_offsets[i];

		if (oci_lookup(oci_clocks, offset->key, "linux.timeOffsets", err) < 0)
			return bh_err_result(err);
		if (check_range(offset->value->nanosecs, 0, BH_NS_PER_S - 1, "nanosecs", err) < 0)
			return bh_wrap(err, "linux.timeOffsets.%s", offset->key);
	}
	return 0;
}

/* Refuses a sysctl that no namespace confines, since the containers of a pod share a kernel. */
static int check_sysctl(const Oci__Spec *spec, const char *key, struct bh_err *err)
{
	static const char *const owners[][2] = {
		{ "net/*", "network" },
		{ "fs/mqueue/*", "ipc" },
		{ "kernel/msgm[an][xbi]", "ipc" },
		{ "kernel/sem", "ipc" },
		{ "kernel/shm*", "ipc" },
		{ "kernel/domainname", "uts" },
		{ "user/*", "user" },
	};
	bh_auto(bh_freep) char *path = oci_sysctl_path(key);

	if (bh_streq(path, "kernel/hostname"))
		return bh_refuse(
			err, EINVAL,
			"sysctl \"%s\" is not allowed as it conflicts with the OCI \"hostname\" field",
			key);
	for (size_t i = 0; i < bh_countof(owners); i++) {
		/* Either character separates the parts of a path, so two in a row could climb. */
		if (fnmatch(owners[i][0], path, 0) != 0 || fnmatch("*[./][./]*", key, 0) == 0)
			continue;
		if (oci_find_namespace(spec, owners[i][1]))
			return 0;
		return bh_refuse(err, EINVAL, "sysctl \"%.128s\" not allowed in host %s namespace",
				 key, owners[i][1]);
	}
	return bh_refuse(err, EINVAL, "sysctl \"%.128s\" is not in a separate kernel namespace",
			 key);
}

static int check_device(const Oci__Device *device, struct bh_err *err)
{
	if (!is_absolute(device->path))
		return bh_refuse(err, EINVAL, "path must be absolute");
	if (!device->type || strlen(device->type) != 1 || !strchr("cubp", *device->type))
		return bh_refuse(err, EINVAL, "invalid device type \"%.16s\"", device->type ?: "");
	return check_device_number(device->major, device->minor, 0, err);
}

static int check_memory_policy(const Oci__MemoryPolicy *policy, struct bh_err *err)
{
	cpu_set_t nodes;

	if (oci_lookup(oci_memory_policy_modes, policy->mode, "linux.memoryPolicy.mode", err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < policy->n_flags; i++)
		if (oci_lookup(oci_memory_policy_flags, policy->flags[i],
			       "linux.memoryPolicy.flags", err) < 0)
			return bh_err_result(err);
	if (oci_cpu_list_parse(policy->nodes ?: "", &nodes, err) < 0)
		return bh_wrap(err, "linux.memoryPolicy.nodes");
	CPU_CLR(0, &nodes);
	if (CPU_COUNT(&nodes) > 0)
		return unsupported("linux.memoryPolicy.nodes other than 0",
				   "a guest has one memory node", err);
	return 0;
}

static int check_personality(const Oci__Personality *personality, struct bh_err *err)
{
	if (oci_lookup(oci_personalities, personality->domain, "linux.personality.domain", err) < 0)
		return bh_err_result(err);
	if (personality->n_flags)
		return unsupported("linux.personality.flags", "the spec defines none", err);
	return 0;
}

static int check_host_features(const Oci__Linux *section, struct bh_err *err)
{
	if (section->intel_rdt)
		return unsupported("linux.intelRdt",
				   "a guest cannot reach the host's cache controls", err);
	if (section->n_net_devices)
		return unsupported("linux.netDevices",
				   "a host's interface cannot move into a guest", err);
	return 0;
}

static int check_lists(const Oci__Spec *spec, struct bh_err *err)
{
	const Oci__Linux *section = spec->linux_;

	for (size_t i = 0; i < section->n_sysctl; i++)
		if (check_sysctl(spec, section->sysctl[i]->key, err) < 0)
			return bh_wrap(err, "linux.sysctl");
	for (size_t i = 0; i < section->n_devices; i++)
		if (check_device(section->devices[i], err) < 0)
			return bh_wrap(err, "linux.devices[%zu]", i);
	return 0;
}

int oci_linux_check(Oci__Spec *spec, struct bh_err *err)
{
	Oci__Linux *l = spec->linux_;

	drop_if_empty(&l->cgroups_path);
	drop_if_empty(&l->rootfs_propagation);
	if (check_host_features(l, err) < 0 || check_namespaces(l, err) < 0 ||
	    check_user_namespace(spec, err) < 0 || check_time_offsets(spec, err) < 0 ||
	    check_lists(spec, err) < 0)
		return bh_err_result(err);
	if (l->rootfs_propagation &&
	    oci_lookup(oci_propagations, l->rootfs_propagation, "linux.rootfsPropagation", err) < 0)
		return bh_err_result(err);
	if (l->memory_policy && check_memory_policy(l->memory_policy, err) < 0)
		return bh_err_result(err);
	if (l->personality && check_personality(l->personality, err) < 0)
		return bh_err_result(err);
	if (l->resources && oci_resources_check(l->resources, err) < 0)
		return bh_wrap(err, "linux.resources");
	return 0;
}
