#include "base/alloc.h"
#include "commands.h"
#include "oci/spec.h"
#include "runc/state.h"
#include "supervisor/client.h"
#include "units.h"

/* Numbers are strings here, so that an option that is given can be told from one that is not. */
struct update_args {
	const char *resources;
	const char *memory, *memory_reservation, *memory_swap, *kernel_memory, *kernel_memory_tcp;
	const char *cpu_period, *cpu_quota, *cpu_burst, *cpu_share, *cpu_idle;
	const char *cpu_rt_period, *cpu_rt_runtime;
	const char *cpuset_cpus, *cpuset_mems;
	const char *pids_limit, *blkio_weight;
	const char *l3_cache_schema, *mem_bw_schema;
};

/* An option, and the 64-bit field that it sets. */
struct number {
	const char *option, *text;
	enum {
		SIZE,
		SIGNED,
		UNSIGNED
	} kind;
	protobuf_c_boolean *present;
	void *value;
};
#define FIELD(message, name) &(message)->has_##name, &(message)->name

static int set_number(const struct number *number, struct bh_err *err)
{
	int64_t *value = number->value;
	char *end;

	*number->present = true;
	if (number->kind == SIZE && !bh_streq(number->text, "-1"))
		return units_parse_size(number->text, value, err);
	errno = 0;
	*value = strtoll(number->text, &end, 10);
	if (errno || *end || end == number->text || (number->kind == UNSIGNED && *value < 0))
		return bh_refuse(err, EINVAL, "invalid number \"%s\"", number->text);
	return 0;
}

static int set_numbers(const struct update_args *a, Oci__Resources *r, struct bh_err *err)
{
	uint64_t weight = r->block_io->weight;
	const struct number numbers[] = {
		{ "memory", a->memory, SIZE, FIELD(r->memory, limit) },
		{ "memory-reservation", a->memory_reservation, SIZE,
		  FIELD(r->memory, reservation) },
		{ "memory-swap", a->memory_swap, SIZE, FIELD(r->memory, swap) },
		{ "kernel-memory", a->kernel_memory, SIZE, FIELD(r->memory, kernel) },
		{ "kernel-memory-tcp", a->kernel_memory_tcp, SIZE, FIELD(r->memory, kernel_tcp) },
		{ "cpu-period", a->cpu_period, UNSIGNED, FIELD(r->cpu, period) },
		{ "cpu-quota", a->cpu_quota, SIGNED, FIELD(r->cpu, quota) },
		{ "cpu-burst", a->cpu_burst, UNSIGNED, FIELD(r->cpu, burst) },
		{ "cpu-share", a->cpu_share, UNSIGNED, FIELD(r->cpu, shares) },
		{ "cpu-idle", a->cpu_idle, SIGNED, FIELD(r->cpu, idle) },
		{ "cpu-rt-period", a->cpu_rt_period, UNSIGNED, FIELD(r->cpu, realtime_period) },
		{ "cpu-rt-runtime", a->cpu_rt_runtime, SIGNED, FIELD(r->cpu, realtime_runtime) },
		{ "pids-limit", a->pids_limit, SIGNED, FIELD(r->pids, limit) },
		{ "blkio-weight", a->blkio_weight, UNSIGNED, &r->block_io->has_weight, &weight },
	};

	for (size_t i = 0; i < bh_countof(numbers); i++)
		if (numbers[i].text && set_number(&numbers[i], err) < 0)
			return bh_wrap(err, "--%s", numbers[i].option);
	r->block_io->weight = (uint32_t)bh_min(weight, UINT32_MAX);
	return 0;
}

static void set_text(char **field, const char *text)
{
	if (text) {
		free(*field);
		*field = bh_strdup(text);
	}
}

static int apply_options(const struct update_args *args, Oci__Resources *r, struct bh_err *err)
{
	if (args->l3_cache_schema || args->mem_bw_schema)
		return bh_refuse(
			err, ENOTSUP,
			"--%s is not supported: a guest cannot reach the host's cache controls",
			args->l3_cache_schema ? "l3-cache-schema" : "mem-bw-schema");
	r->memory = r->memory ?: bh_message_new(&oci__memory__descriptor);
	r->cpu = r->cpu ?: bh_message_new(&oci__cpu__descriptor);
	r->pids = r->pids ?: bh_message_new(&oci__pids__descriptor);
	r->block_io = r->block_io ?: bh_message_new(&oci__block_io__descriptor);
	set_text(&r->cpu->cpus, args->cpuset_cpus);
	set_text(&r->cpu->mems, args->cpuset_mems);
	return set_numbers(args, r, err);
}

static int update_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Resources *changes = NULL;
	bh_auto(state_freep) struct state *state = NULL;
	const struct update_args *args = call->args;

	if (state_load(call->globals->root, call->operands[0], &state, err) < 0)
		return bh_err_result(err);
	if (args->resources && oci_resources_load(args->resources, &changes, err) < 0)
		return bh_err_result(err);
	changes = changes ?: bh_message_new(&oci__resources__descriptor);
	if (apply_options(args, changes, err) < 0)
		return bh_err_result(err);
	return supervisor_call(state->dir_fd, "Update", changes, NULL, NULL, err);
}

#define OPTION(name, field, value_name, help) \
	CLI_STRING(name, 0, struct update_args, field, value_name, help)

static const struct cli_option update_options[] = {
	CLI_STRING("resources", 'r', struct update_args, resources, "FILE",
		   "the spec's linux.resources as JSON, or - for stdin; other options win"),
	OPTION("memory", memory, "SIZE", "the memory limit, such as 512m, or -1 for none"),
	OPTION("memory-reservation", memory_reservation, "SIZE", "memory to protect from reclaim"),
	OPTION("memory-swap", memory_swap, "SIZE", "the limit on memory and swap together, or -1"),
	OPTION("cpu-quota", cpu_quota, "US", "CPU time in each period, or -1 for no limit"),
	OPTION("cpu-period", cpu_period, "US", "the period of the CPU quota"),
	OPTION("cpu-burst", cpu_burst, "US", "unused quota that may be saved up"),
	OPTION("cpu-share", cpu_share, "N", "the CPU weight, from 2 to 262144"),
	OPTION("cpu-idle", cpu_idle, "0|1", "run only when the CPU is otherwise idle"),
	OPTION("cpuset-cpus", cpuset_cpus, "LIST", "the host's CPUs to run on, such as 0-3,7"),
	OPTION("cpuset-mems", cpuset_mems, "LIST", "the host's memory nodes to use"),
	OPTION("pids-limit", pids_limit, "N", "the most processes and threads, or -1 for no limit"),
	OPTION("blkio-weight", blkio_weight, "N", "the block I/O weight, from 10 to 1000"),
	/* runc's, known here so that they are refused with a reason. */
	OPTION("kernel-memory", kernel_memory, "SIZE", NULL),
	OPTION("kernel-memory-tcp", kernel_memory_tcp, "SIZE", NULL),
	OPTION("cpu-rt-period", cpu_rt_period, "US", NULL),
	OPTION("cpu-rt-runtime", cpu_rt_runtime, "US", NULL),
	OPTION("l3-cache-schema", l3_cache_schema, "SCHEMA", NULL),
	OPTION("mem-bw-schema", mem_bw_schema, "SCHEMA", NULL),
	CLI_END,
};

const struct cli_command cmd_update = {
	.name = "update",
	.operands = "ID",
	.summary = "change a container's limits",
	.min_operands = 1,
	.max_operands = 1,
	.options = update_options,
	.args_size = sizeof(struct update_args),
	.run = update_run,
};
