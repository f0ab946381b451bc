#include "oci/cgroup_files.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/file.h"

void cgroup_values_free(struct cgroup_values *values)
{
	for (size_t i = 0; i < values->count; i++) {
		free(values->items[i].file);
		free(values->items[i].value);
	}
	free(values->items);
	*values = (struct cgroup_values){ 0 };
}

/* Appends a value for a file, and takes its text. */
static struct cgroup_value *add(struct cgroup_values *out, const char *file, char *value)
{
	out->items = bh_realloc(out->items, out->count + 1, sizeof(*out->items));
	out->items[out->count] = (struct cgroup_value){ bh_strdup(file), value };
	return &out->items[out->count++];
}

static char *number(int64_t value)
{
	return bh_format("%" PRId64, value);
}

static char *number_or_max(int64_t value)
{
	return value < 0 ? bh_strdup("max") : number(value);
}

static void add_cpuset(const Oci__Cpu *cpu, struct cgroup_values *out)
{
	if (cpu->cpus && *cpu->cpus)
		add(out, "cpuset.cpus", bh_strdup(cpu->cpus));
	if (cpu->mems && *cpu->mems)
		add(out, "cpuset.mems", bh_strdup(cpu->mems));
}

static void add_memory_v2(const Oci__Memory *memory, struct cgroup_values *out)
{
	/* The spec counts memory and swap together, and v2 counts swap alone. */
	if (memory->swap < 0 || (memory->swap == 0 && memory->limit < 0))
		add(out, "memory.swap.max", number_or_max(-1))->optional = true;
	else if (memory->swap > 0 && memory->limit > 0)
		add(out, "memory.swap.max", number(memory->swap - memory->limit))->optional = true;
	if (memory->limit)
		add(out, "memory.max", number_or_max(memory->limit));
	if (memory->reservation)
		add(out, "memory.low", number_or_max(memory->reservation));
}

static void add_cpu_v2(const Oci__Cpu *cpu, struct cgroup_values *out)
{
	bh_auto(bh_freep) char *quota = number_or_max(cpu->quota ?: -1);

	if (cpu->has_idle)
		add(out, "cpu.idle", number(cpu->idle))->optional = !cpu->idle;
	if (cpu->shares && !cpu->idle) /* an idle cgroup refuses a weight */
		add(out, "cpu.weight", number((int64_t)cgroup_cpu_weight(cpu->shares)));
	/* The kernel refuses a quota below the burst that it has. */
	if (cpu->has_burst)
		add(out, "cpu.max.burst", number(0))->optional = true;
	if (cpu->period)
		add(out, "cpu.max", bh_format("%s %" PRIu64, quota, cpu->period));
	else if (cpu->quota)
		add(out, "cpu.max", bh_take(&quota));
	if (cpu->burst)
		add(out, "cpu.max.burst", number((int64_t)cpu->burst));
	add_cpuset(cpu, out);
}

/*
 * Adds the throttles of block devices. On v2 the file is io.max and key names the limit; on v1 key
 * is NULL.
 */
static void add_throttles(Oci__ThrottleDevice *const *devices, size_t count, const char *file,
			  const char *key, struct cgroup_values *out)
{
	for (size_t i = 0; i < count; i++) {
		const Oci__ThrottleDevice *d = devices[i];
		bh_auto(bh_freep) char *rate =
			key && !d->rate ? bh_strdup("max") : bh_format("%" PRIu64, d->rate);

		add(out, file,
		    bh_format("%" PRId64 ":%" PRId64 " %s%s", d->major, d->minor, key ?: "", rate));
	}
}

/* Converts a weight from the spec's 10 to 1000 to io.weight's 1 to 10000. */
static uint32_t io_weight(uint32_t weight)
{
	return 1 + (weight - 10) * 9999 / 990;
}

static char *weight_line(const Oci__WeightDevice *device, int64_t weight)
{
	if (!device)
		return number(weight);
	return bh_format("%" PRId64 ":%" PRId64 " %" PRId64, device->major, device->minor, weight);
}

/*
 * Adds the I/O weights. As in runc, the BFQ scheduler's file comes first, since BFQ ignores
 * io.weight.
 */
static void add_weights(const Oci__BlockIo *io, bool v2, struct cgroup_values *out)
{
	for (size_t i = 0; i <= io->n_weight_device; i++) {
		const Oci__WeightDevice *device = i ? io->weight_device[i - 1] : NULL;
		uint32_t weight = device ? device->weight : io->weight;

		if (weight && v2) {
			add(out, "io.bfq.weight", weight_line(device, weight))->optional = true;
			add(out, "io.weight", weight_line(device, io_weight(weight)))->unless =
				"io.bfq.weight";
		} else if (weight) {
			add(out, device ? "blkio.bfq.weight_device" : "blkio.bfq.weight",
			    weight_line(device, weight));
		}
	}
}

static void add_block_io(const Oci__BlockIo *io, bool v2, struct cgroup_values *out)
{
	const struct {
		Oci__ThrottleDevice **devices;
		size_t count;
		const char *v1_file, *v2_key;
	} lists[] = {
		{ io->throttle_read_bps_device, io->n_throttle_read_bps_device,
		  "blkio.throttle.read_bps_device", "rbps=" },
		{ io->throttle_write_bps_device, io->n_throttle_write_bps_device,
		  "blkio.throttle.write_bps_device", "wbps=" },
		{ io->throttle_read_iops_device, io->n_throttle_read_iops_device,
		  "blkio.throttle.read_iops_device", "riops=" },
		{ io->throttle_write_iops_device, io->n_throttle_write_iops_device,
		  "blkio.throttle.write_iops_device", "wiops=" },
	};

	add_weights(io, v2, out);
	for (size_t i = 0; i < bh_countof(lists); i++)
		add_throttles(lists[i].devices, lists[i].count, v2 ? "io.max" : lists[i].v1_file,
			      v2 ? lists[i].v2_key : NULL, out);
}

/*
 * Adds each line of a raw value by itself, since a file such as io.max takes one line to a write.
 */
static void add_unified(const Oci__StringEntry *entry, struct cgroup_values *out)
{
	const char *line = entry->value;

	do {
		int length = (int)strcspn(line, "\n");

		add(out, entry->key, bh_format("%.*s", length, line));
		line += length + strspn(line + length, "\n");
	} while (*line);
}

void cgroup_limits_v2(const Oci__Resources *resources, struct cgroup_values *out)
{
	/* The first process counts, so no container could start under a limit of 0. */
	if (resources->pids && resources->pids->has_limit)
		add(out, "pids.max", number_or_max(resources->pids->limit ?: 1));
	if (resources->memory)
		add_memory_v2(resources->memory, out);
	if (resources->cpu)
		add_cpu_v2(resources->cpu, out);
	if (resources->block_io)
		add_block_io(resources->block_io, true, out);
	for (size_t i = 0; i < resources->n_unified; i++)
		add_unified(resources->unified[i], out);
}

static void add_memory_v1(const Oci__Memory *memory, struct cgroup_values *out)
{
	/* The limit may never pass the one on memory and swap, whichever way the two move. */
	if (memory->limit)
		add(out, "memory.memsw.limit_in_bytes", number(-1))->optional = true;
	if (memory->limit)
		add(out, "memory.limit_in_bytes", number(memory->limit));
	if (memory->swap > 0)
		add(out, "memory.memsw.limit_in_bytes", number(memory->swap))->optional = true;
	if (memory->reservation)
		add(out, "memory.soft_limit_in_bytes", number(memory->reservation));
	if (memory->has_swappiness && memory->swappiness != UINT64_MAX)
		add(out, "memory.swappiness", number((int64_t)memory->swappiness));
}

static void add_cpu_v1(const Oci__Cpu *cpu, struct cgroup_values *out)
{
	if (cpu->has_idle)
		add(out, "cpu.idle", number(cpu->idle))->optional = !cpu->idle;
	if (cpu->shares && !cpu->idle)
		add(out, "cpu.shares", number((int64_t)cpu->shares));
	if (cpu->has_burst)
		add(out, "cpu.cfs_burst_us", number(0))->optional = true;
	/* An old quota over a new period could exceed the parent's share, which v1 refuses. */
	if (cpu->quota < 0 || (cpu->quota && cpu->period))
		add(out, "cpu.cfs_quota_us", number(-1));
	if (cpu->period)
		add(out, "cpu.cfs_period_us", number((int64_t)cpu->period));
	if (cpu->quota > 0)
		add(out, "cpu.cfs_quota_us", number(cpu->quota));
	if (cpu->burst)
		add(out, "cpu.cfs_burst_us", number((int64_t)cpu->burst));
	add_cpuset(cpu, out);
}

void cgroup_limits_v1(const Oci__Resources *resources, struct cgroup_values *out)
{
	if (resources->memory)
		add_memory_v1(resources->memory, out);
	if (resources->cpu)
		add_cpu_v1(resources->cpu, out);
	if (resources->block_io)
		add_block_io(resources->block_io, false, out);
}

int cgroup_value_write(int dir_fd, const struct cgroup_value *value, struct bh_err *err)
{
	if (value->unless && faccessat(dir_fd, value->unless, F_OK, 0) == 0)
		return 0;
	if (faccessat(dir_fd, value->file, F_OK, 0) == 0 || errno != ENOENT)
		return bh_write_setting(dir_fd, value->file, value->value, err);
	if (value->optional)
		return 0;
	return bh_refuse(err, ENOTSUP, "cannot set %s: this kernel has no such cgroup file",
			 value->file);
}

int cgroup_apply_v2(int dir_fd, const Oci__Resources *resources, struct bh_err *err)
{
	bh_auto(cgroup_values_free) struct cgroup_values values = { 0 };

	if (resources)
		cgroup_limits_v2(resources, &values);
	for (size_t i = 0; i < values.count; i++)
		if (cgroup_value_write(dir_fd, &values.items[i], err) < 0)
			return bh_err_result(err);
	return 0;
}
