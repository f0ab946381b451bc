/*
 * Checks a range, but allows zero, which Docker and Podman send for a limit that they leave alone.
 */
#include <ctype.h>

#include "oci/check.h"
#include "oci/names.h"

static int check_if_set(uint64_t value, int64_t min, int64_t max, const char *field,
			struct bh_err *err)
{
	return value ? check_range((int64_t)bh_min(value, INT64_MAX), min, max, field, err) : 0;
}

static int check_memory(const Oci__Memory *m, struct bh_err *err)
{
	if (check_range(m->limit, -1, INT64_MAX, "memory.limit", err) < 0 ||
	    check_range(m->reservation, -1, INT64_MAX, "memory.reservation", err) < 0 ||
	    check_range(m->swap, -1, INT64_MAX, "memory.swap", err) < 0 ||
	    check_range((int64_t)m->swappiness, -1, 100, "memory.swappiness", err) < 0)
		return bh_err_result(err);
	if (m->swap > 0 && m->swap < m->limit)
		return bh_refuse(err, EINVAL,
				 "memory.swap: memory+swap limit should be >= memory limit");
	if (m->kernel > 0 || m->kernel_tcp > 0)
		return unsupported(m->kernel > 0 ? "memory.kernel" : "memory.kernelTCP",
				   "memory.limit covers the kernel's memory", err);
	if (m->disable_oom_killer)
		return unsupported("memory.disableOOMKiller",
				   "the guest's cgroup v2 has no such switch", err);
	return 0;
}

/* Checks the CPU limits against the kernel's ranges. */
static int check_cpu(const Oci__Cpu *cpu, struct bh_err *err)
{
	const int64_t max_quota_us = (INT64_C(1) << 44) - 1;
	cpu_set_t set;

	if (check_if_set(cpu->shares, 2, 262144, "cpu.shares", err) < 0 ||
	    check_if_set(bh_max(cpu->quota, 0), 1000, max_quota_us, "cpu.quota", err) < 0 ||
	    check_if_set(cpu->burst, 1, cpu->quota > 0 ? cpu->quota : max_quota_us, "cpu.burst",
			 err) < 0 ||
	    check_if_set(cpu->period, 1000, 1000000, "cpu.period", err) < 0 ||
	    check_range(cpu->idle, 0, 1, "cpu.idle", err) < 0)
		return bh_err_result(err);
	if (oci_cpu_list_parse(cpu->cpus ?: "", &set, err) < 0)
		return bh_wrap(err, "cpu.cpus");
	if (oci_cpu_list_parse(cpu->mems ?: "", &set, err) < 0)
		return bh_wrap(err, "cpu.mems");
	if (cpu->realtime_runtime || cpu->realtime_period)
		return unsupported(cpu->realtime_runtime ? "cpu.realtimeRuntime"
							 : "cpu.realtimePeriod",
				   "a guest's CPUs are ordinary threads of the host", err);
	return 0;
}

static int check_throttles(Oci__ThrottleDevice **devices, size_t count, const char *name,
			   struct bh_err *err)
{
	for (size_t i = 0; i < count; i++)
		if (check_device_number(devices[i]->major, devices[i]->minor, 0, err) < 0)
			return bh_wrap(err, "blockIO.throttle%sDevice[%zu]", name, i);
	return 0;
}

static int check_weight(uint32_t weight, uint32_t leaf_weight, struct bh_err *err)
{
	if (leaf_weight)
		return unsupported("leafWeight", "Linux 5.0 removed it", err);
	return check_if_set(weight, 10, 1000, "weight", err);
}

static int check_block_io(const Oci__BlockIo *io, struct bh_err *err)
{
	if (check_weight(io->weight, io->leaf_weight, err) < 0)
		return bh_wrap(err, "blockIO");
	for (size_t i = 0; i < io->n_weight_device; i++) {
		const Oci__WeightDevice *device = io->weight_device[i];

		if (check_device_number(device->major, device->minor, 0, err) < 0 ||
		    check_weight(device->weight, device->leaf_weight, err) < 0)
			return bh_wrap(err, "blockIO.weightDevice[%zu]", i);
	}
	if (check_throttles(io->throttle_read_bps_device, io->n_throttle_read_bps_device, "ReadBps",
			    err) < 0 ||
	    check_throttles(io->throttle_write_bps_device, io->n_throttle_write_bps_device,
			    "WriteBps", err) < 0 ||
	    check_throttles(io->throttle_read_iops_device, io->n_throttle_read_iops_device,
			    "ReadIOPS", err) < 0 ||
	    check_throttles(io->throttle_write_iops_device, io->n_throttle_write_iops_device,
			    "WriteIOPS", err) < 0)
		return bh_err_result(err);
	return 0;
}

static int check_device_rule(const Oci__DeviceRule *rule, struct bh_err *err)
{
	const char *type = rule->type ?: "", *access = rule->access ?: "";

	if (strlen(type) > 1 || !strchr("abc", *type))
		return bh_refuse(err, EINVAL, "invalid cgroup device type \"%.16s\"", type);
	if (!*access || access[strspn(access, "rwm")])
		return bh_refuse(err, EINVAL, "access must be some of \"rwm\", not \"%.16s\"",
				 access);
	return check_device_number(rule->major, rule->minor, -1, err);
}

/* Allows only a limit of zero, which Kubernetes sends for each size that the host has. */
static int check_hugepages(const Oci__HugepageLimit *pages, struct bh_err *err)
{
	if (pages->limit)
		return unsupported("a limit above 0", "a guest has no huge pages", err);
	return 0;
}

/* Checks that a key is the name of a file in the container's cgroup. */
static int check_unified(const char *key, struct bh_err *err)
{
	if (!isalpha((unsigned char)*key) || strchr(key, '/') || !strchr(key, '.'))
		return bh_refuse(
			err, EINVAL,
			"unified resource \"%.64s\" must be in the form CONTROLLER.PARAMETER", key);
	return 0;
}

static int check_lists(const Oci__Resources *r, struct bh_err *err)
{
	for (size_t i = 0; i < r->n_devices; i++)
		if (check_device_rule(r->devices[i], err) < 0)
			return bh_wrap(err, "devices[%zu]", i);
	for (size_t i = 0; i < r->n_hugepage_limits; i++)
		if (check_hugepages(r->hugepage_limits[i], err) < 0)
			return bh_wrap(err, "hugepageLimits[%zu]", i);
	for (size_t i = 0; i < r->n_unified; i++)
		if (check_unified(r->unified[i]->key, err) < 0)
			return bh_err_result(err);
	return 0;
}

int oci_resources_check(const Oci__Resources *r, struct bh_err *err)
{
	if (r->n_rdma)
		return unsupported("rdma", "a guest has no RDMA device", err);
	if (r->network && (r->network->class_id || r->network->n_priorities))
		return unsupported("network", "a guest's packets carry no class or priority", err);
	if ((r->memory && check_memory(r->memory, err) < 0) ||
	    (r->cpu && check_cpu(r->cpu, err) < 0) ||
	    (r->block_io && check_block_io(r->block_io, err) < 0))
		return bh_err_result(err);
	return check_lists(r, err);
}
