#include <inttypes.h>
#include <sched.h>

#include "base/clock.h"
#include "base/log.h"
#include "commands.h"
#include "json/json.h"
#include "resources/resources.h"
#include "settings/settings.h"
#include "vm/template/cache.h"

#define MEMORY_MIB_MAX (INT64_MAX / (int64_t)BH_MIB)
#define CPU_PERIOD_US 100000

struct template_args {
	const char *format;
	int64_t memory_mib;
	int64_t cpus;
	bool all;
};

static const char *created(const struct template_info *info, char out[static BH_TIMESTAMP_SIZE])
{
	return bh_timestamp(info->created * BH_NS_PER_S, out);
}

static const char *engine_of(const struct template_info *info)
{
	return info->engine == VM_ENGINE_AUTO ? "unknown" : vm_engine_name(info->engine);
}

static void print_table(const struct template_list *list)
{
	struct cli_table table = { 0 };
	char when[BH_TIMESTAMP_SIZE];

	cli_table_row(&table, "NAME\tSTATUS\tENGINE\tVCPUS\tRAM\tSIZE\tCREATED");
	for (size_t i = 0; i < list->count; i++) {
		const struct template_info *info = &list->entries[i];

		cli_table_row(&table, "%s\t%s\t%s\t%u\t%" PRIu64 "MiB\t%" PRIu64 "MiB\t%s",
			      info->name, template_status_name(info->status), engine_of(info),
			      info->vcpus, info->memory_bytes / BH_MIB, info->stored_bytes / BH_MIB,
			      created(info, when));
	}
	cli_table_print(&table);
}

static void print_json(const struct template_list *list)
{
	struct json_writer *json = json_writer_new(0);
	bh_auto(bh_freep) char *text = NULL;
	char when[BH_TIMESTAMP_SIZE];

	json_open_array(json, NULL);
	for (size_t i = 0; i < list->count; i++) {
		const struct template_info *info = &list->entries[i];

		json_open_object(json, NULL);
		json_put_string(json, "name", info->name);
		json_put_string(json, "status", template_status_name(info->status));
		json_put_string(json, "engine", engine_of(info));
		json_put_uint(json, "vcpus", info->vcpus);
		json_put_uint(json, "ram_bytes", info->memory_bytes);
		json_put_uint(json, "size_bytes", info->stored_bytes);
		json_put_string(json, "created", created(info, when));
		json_close_object(json);
	}
	json_close_array(json);
	text = json_writer_finish(json);
	puts(text);
}

static int list(const struct settings *settings, const struct template_args *args,
		struct bh_err *err)
{
	bh_auto(template_list_free) struct template_list found = { 0 };
	int json = cli_format_is_json(args->format, err);

	if (json < 0 || template_list(settings->template_dir, &found, err) < 0)
		return bh_err_result(err);
	if (json)
		print_json(&found);
	else
		print_table(&found);
	return 0;
}

/* Sizes a VM as for a container with the limits in args, where 0 is none. */
static int size_vm(const struct settings *settings, const struct template_args *args,
		   struct vm_config *config, struct bh_err *err)
{
	bh_auto(resources_freep) struct resources *resources = NULL;
	Oci__Memory memory = OCI__MEMORY__INIT;
	Oci__Cpu cpu = OCI__CPU__INIT;
	Oci__Resources limits = OCI__RESOURCES__INIT;
	Oci__Linux linux_ = OCI__LINUX__INIT;
	Oci__Spec spec = OCI__SPEC__INIT;
	struct resources_config sizing = {
		.id = "template",
		.spec = &spec,
		.engine = config->engine,
		.max_vcpus = settings->file->max_vcpus,
		.default_memory_bytes = settings->file->default_memory_mib * BH_MIB,
	};

	memory.has_limit = args->memory_mib > 0;
	memory.limit = args->memory_mib * (int64_t)BH_MIB;
	cpu.has_quota = cpu.has_period = true;
	cpu.quota = args->cpus * CPU_PERIOD_US;
	cpu.period = CPU_PERIOD_US;
	limits.cpu = &cpu;
	limits.memory = &memory;
	linux_.resources = &limits;
	spec.linux_ = &linux_;
	if (resources_new(&sizing, &resources, err) < 0)
		return bh_err_result(err);
	resources_size_vm(resources, config);
	return 0;
}

static int build(const struct settings *settings, const struct template_args *args,
		 struct bh_err *err)
{
	char name[MANIFEST_NAME_SIZE];
	struct vm_config config;
	enum vm_engine engine;

	if (args->memory_mib < 0 || args->memory_mib > MEMORY_MIB_MAX)
		return bh_refuse(err, ERANGE, "--memory-mib is out of range");
	if (args->cpus < 0 || args->cpus > CPU_SETSIZE)
		return bh_refuse(err, ERANGE, "--cpus is out of range");
	if (!settings->file->templates)
		return bh_refuse(err, ENOTSUP, "\"templates\" is false in the settings");
	if (settings_choose_engine(settings, &engine, err) < 0 ||
	    settings_check_files(settings, err) < 0)
		return bh_err_result(err);
	config = settings_vm_config(settings, engine);
	if (size_vm(settings, args, &config, err) < 0 || template_build(&config, name, err) < 0)
		return bh_err_result(err);
	puts(name);
	return 0;
}

static int prune(const struct settings *settings, const struct template_args *args,
		 struct bh_err *err)
{
	bh_auto(template_list_free) struct template_list removed = { 0 };
	int result =
		template_prune(settings->template_dir, args->all ? 0 : SIZE_MAX, &removed, err);

	for (size_t i = 0; i < removed.count; i++)
		puts(removed.entries[i].name);
	return result;
}

static int check_options(const char *action, const struct template_args *args, struct bh_err *err)
{
	if (args->format && !bh_streq(action, "list"))
		return bh_refuse(err, EINVAL, "--format goes only with list");
	if (args->memory_mib && !bh_streq(action, "build"))
		return bh_refuse(err, EINVAL, "--memory-mib goes only with build");
	if (args->cpus && !bh_streq(action, "build"))
		return bh_refuse(err, EINVAL, "--cpus goes only with build");
	if (args->all && !bh_streq(action, "prune"))
		return bh_refuse(err, EINVAL, "--all goes only with prune");
	return 0;
}

static int template_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(settings_freep) struct settings *settings = NULL;
	const char *action = call->operands[0];

	if (check_options(action, call->args, err) < 0 ||
	    settings_load(call->globals->config, call->globals->engine, &settings, err) < 0)
		return bh_err_result(err);
	if (bh_streq(action, "list"))
		return list(settings, call->args, err);
	if (bh_streq(action, "build"))
		return build(settings, call->args, err);
	if (bh_streq(action, "prune"))
		return prune(settings, call->args, err);
	return bh_refuse(err, EINVAL, "unknown action \"%s\": choose list, build or prune", action);
}

static const struct cli_option template_options[] = {
	CLI_STRING("format", 'f', struct template_args, format, "FORMAT",
		   "list: table (the default) or json"),
	CLI_INTEGER("memory-mib", 'm', struct template_args, memory_mib, "N",
		    "build: for containers with this memory limit, not for those with none"),
	CLI_INTEGER("cpus", 'c', struct template_args, cpus, "N",
		    "build: for containers whose CPU limit rounds up to N"),
	CLI_FLAG("all", 'a', struct template_args, all,
		 "prune: remove every template, not only the stale and the damaged"),
	CLI_END,
};

const struct cli_command cmd_template = {
	.name = "template",
	.operands = "list|build|prune",
	.summary = "manage the booted guests that containers start from",
	.min_operands = 1,
	.max_operands = 1,
	.options = template_options,
	.args_size = sizeof(struct template_args),
	.run = template_run,
};
