/* bulkhead image: pull, list and remove. */
#include "commands.h"
#include "image/pull.h"
#include "image/source.h"
#include "named/data.h"

struct pull_args {
	const char *name;
	struct cli_switch tls_verify;
	bool quiet;
};

static int pull_run(const struct cli_call *call, struct bh_err *err)
{
	const struct pull_args *args = call->args;
	bh_auto(bh_freep) char *default_name = image_source_name(call->operands[0]);
	bh_auto(data_close) struct data data = { 0 };
	struct image_pull pull = {
		.source = call->operands[0],
		.name = args->name ?: default_name,
		.progress_fd = args->quiet ? -1 : STDERR_FILENO,
	};

	if (store_check_name(STORE_IMAGE, pull.name, err) < 0)
		return bh_wrap(err, args->name ? "--name" : "name the image with --name");
	if (args->tls_verify.given)
		pull.tls = args->tls_verify.on ? IMAGE_TLS_REQUIRED : IMAGE_TLS_OPTIONAL;
	if (data_open(call->globals, &data, err) < 0)
		return bh_err_result(err);
	pull.libexec_dir = data.settings->libexec_dir;
	if (image_pull(data.store, &pull, err) < 0)
		return bh_wrap(err, "pull %s", pull.source);
	puts(pull.name);
	return 0;
}

static const struct cli_option pull_options[] = {
	CLI_STRING("name", 0, struct pull_args, name, "NAME",
		   "call it this (default: its reference)"),
	CLI_FLAG("quiet", 'q', struct pull_args, quiet, "show no progress"),
	CLI_SWITCH("tls-verify", 0, struct pull_args, tls_verify,
		   "with =false, accept plain HTTP and any certificate"),
	CLI_END,
};

static const struct cli_command pull = {
	.name = "image pull",
	.operands = "SOURCE",
	.summary = "fetch an image from a registry, docker-daemon:, docker-archive: or oci:",
	.min_operands = 1,
	.max_operands = 1,
	.options = pull_options,
	.args_size = sizeof(struct pull_args),
	.own_wording = true,
	.run = pull_run,
};

static const char *kind_of(const Store__Record *record)
{
	return record->memory ? "snapshot" : "image";
}

static void add_row(const struct data *data, const struct store_entry *image,
		    struct cli_table *table)
{
	cli_table_row(table, "%s\t%s\t%s\t%s\t%s", image->name, kind_of(image->record),
		      data_format_age(image->record->created_ns).text,
		      data_format_size(store_usage(image).total_bytes).text,
		      image->record->source ?: "");
}

static void add_fields(const struct data *data, const struct store_entry *image,
		       struct json_writer *json)
{
	struct store_usage usage = store_usage(image);

	json_put_string(json, "kind", kind_of(image->record));
	json_put_string(json, "source", image->record->source);
	json_put_string(json, "digest", image->record->digest);
	json_put_uint(json, "size_bytes", usage.total_bytes);
	json_put_uint(json, "unshared_bytes", usage.own_bytes);
	json_put_message(json, "defaults", image->record->defaults);
}

static int list_run(const struct cli_call *call, struct bh_err *err)
{
	static const struct listing images = { STORE_IMAGE, "NAME\tKIND\tAGE\tSIZE\tSOURCE",
					       add_row, add_fields };

	return data_list(call, &images, err);
}

static const struct cli_command list = {
	.name = "image list",
	.summary = "list the images and snapshots",
	.options = list_options,
	.args_size = sizeof(struct list_args),
	.own_wording = true,
	.run = list_run,
};

static int remove_one(const struct data *data, const struct cli_call *call, const char *name,
		      struct bh_err *err)
{
	return store_remove(data->store, STORE_IMAGE, name, err);
}

static int remove_run(const struct cli_call *call, struct bh_err *err)
{
	return data_for_each(call, remove_one, err);
}

static const struct cli_command remove_images = {
	.name = "image remove",
	.operands = "NAME...",
	.summary = "remove images, without harm to the sandboxes that came from them",
	.min_operands = 1,
	.max_operands = CLI_ANY_NUMBER,
	.own_wording = true,
	.run = remove_run,
};

const struct cli_command cmd_image = {
	.name = "image",
	.summary = "manage the images that named sandboxes start from",
	.subcommands = (const struct cli_command *const[]){ &pull, &list, &remove_images, NULL },
};
