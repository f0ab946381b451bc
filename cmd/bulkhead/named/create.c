/* bulkhead sandbox create. */
#include "access.h"
#include "base/alloc.h"
#include "named/sandbox.h"

struct create_args {
	struct access_args access;
	const char *image, *disk, *user, *workdir;
	struct cli_list labels, publish;
	bool disk_only;
};

static int add_label(Store__Sandbox *sandbox, const char *text, struct bh_err *err)
{
	const char *equals = strchrnul(text, '=');
	Oci__StringEntry *label = bh_message_new(&oci__string_entry__descriptor);

	label->key = bh_format("%.*s", (int)(equals - text), text);
	label->value = bh_strdup(equals + (*equals != '\0'));
	sandbox->labels = bh_realloc(sandbox->labels, sandbox->n_labels + 1, sizeof(void *));
	sandbox->labels[sandbox->n_labels++] = label;
	if (!*label->key || strpbrk(text, "\t\n"))
		return bh_refuse(err, EINVAL, "--label %s: expected KEY=VALUE, on one line", text);
	for (size_t i = 0; i + 1 < sandbox->n_labels; i++)
		if (bh_streq(sandbox->labels[i]->key, label->key))
			return bh_refuse(err, EINVAL, "--label: %s is given twice", label->key);
	return 0;
}

static int describe(const struct create_args *args, Store__Sandbox *sandbox, struct bh_err *err)
{
	const struct cli_list *mounts = &args->access.mounts;

	if (access_policy(&args->access, &sandbox->policy, &sandbox->policy_origin, err) < 0)
		return bh_err_result(err);
	sandbox->mounts = bh_alloc(mounts->count + 1, sizeof(void *));
	for (size_t i = 0; i < mounts->count; sandbox->n_mounts = ++i)
		if (access_parse_mount(mounts->items[i], &sandbox->mounts[i], err) < 0)
			return bh_err_result(err);
	for (size_t i = 0; i < args->labels.count; i++)
		if (add_label(sandbox, args->labels.items[i], err) < 0)
			return bh_err_result(err);
	return access_add_ports(&args->publish, &sandbox->publish, &sandbox->n_publish, err);
}

static int create_run(const struct cli_call *call, struct bh_err *err)
{
	const struct create_args *args = call->args;
	bh_auto(bh_message_freep) Store__Sandbox *sandbox =
		bh_message_new(&store__sandbox__descriptor);
	bh_auto(bh_message_freep) Store__Defaults *overrides =
		bh_message_new(&store__defaults__descriptor);
	bh_auto(data_close) struct data data = { 0 };
	struct named_config config = { call->operands[0], args->image, 0,
				       sandbox,		  overrides,   args->disk_only };

	if (!args->image)
		return bh_refuse(err, EINVAL,
				 "name an image with --image: see bulkhead image list");
	overrides->user = bh_strdup(args->user);
	overrides->working_dir = bh_strdup(args->workdir);
	if (describe(args, sandbox, err) < 0 ||
	    access_parse_disk(args->disk, &config.disk_bytes, err) < 0 ||
	    access_add_variables(&args->access.env, &overrides->env, &overrides->n_env, err) < 0 ||
	    data_open(call->globals, &data, err) < 0)
		return bh_err_result(err);
	return named_create(&data.host, &config, err) < 0 ? bh_wrap(err, "create %s", config.name)
							  : 0;
}

static const struct cli_option create_options[] = {
	CLI_STRING("image", 0, struct create_args, image, "IMAGE",
		   "what it starts from (required)"),
	CLI_STRING("disk", 0, struct create_args, disk, "SIZE",
		   "the size of its disk (default: 16g)"),
	CLI_FLAG("disk-only", 0, struct create_args, disk_only,
		 "take a snapshot's files, and not its processes"),
	CLI_LIST("label", 'l', struct create_args, labels, "KEY=VALUE", "a note that list shows"),
	CLI_LIST("publish", 'p', struct create_args, publish, "[HOST_PORT:]PORT",
		 "open one of its TCP ports on the host's loopback"),
	CLI_STRING("user", 'u', struct create_args, user, "USER[:GROUP]",
		   "who runs its commands (default: the image's user)"),
	CLI_STRING("workdir", 'w', struct create_args, workdir, "DIR",
		   "where its commands start (default: the image's)"),
	ACCESS_OPTIONS(struct create_args),
	CLI_STRING("timeout", 0, struct create_args, access.timeout, "DURATION",
		   "stop it this long after each start, such as 90s or 10m"),
	CLI_END,
};

const struct cli_command cmd_sandbox_create = {
	.name = "sandbox create",
	.operands = "NAME",
	.summary = "make a sandbox from an image, and start it",
	.min_operands = 1,
	.max_operands = 1,
	.options = create_options,
	.args_size = sizeof(struct create_args),
	.own_wording = true,
	.run = create_run,
};
