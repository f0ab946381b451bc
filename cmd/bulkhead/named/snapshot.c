/* bulkhead sandbox pause, resume, snapshot and fork. */
#include "named/snapshot.h"

#include "named/sandbox.h"

static int pause_one(const struct data *data, const struct cli_call *call, const char *name,
		     struct bh_err *err)
{
	return named_pause(&data->host, name, err);
}

static int pause_run(const struct cli_call *call, struct bh_err *err)
{
	return data_for_each(call, pause_one, err);
}

const struct cli_command cmd_sandbox_pause = {
	.name = "sandbox pause",
	.operands = "NAME...",
	.summary = "save sandboxes with their memory, so that they cost only disk",
	.min_operands = 1,
	.max_operands = CLI_ANY_NUMBER,
	.own_wording = true,
	.run = pause_run,
};

static int resume_one(const struct data *data, const struct cli_call *call, const char *name,
		      struct bh_err *err)
{
	return named_resume(&data->host, name, err);
}

static int resume_run(const struct cli_call *call, struct bh_err *err)
{
	return data_for_each(call, resume_one, err);
}

const struct cli_command cmd_sandbox_resume = {
	.name = "sandbox resume",
	.operands = "NAME...",
	.summary = "continue paused sandboxes",
	.min_operands = 1,
	.max_operands = CLI_ANY_NUMBER,
	.own_wording = true,
	.run = resume_run,
};

struct copy_args {
	bool disk_only;
};

static const struct cli_option copy_options[] = {
	CLI_FLAG("disk-only", 0, struct copy_args, disk_only,
		 "copy its files, and not its memory and processes"),
	CLI_END,
};

static int snapshot_run(const struct cli_call *call, struct bh_err *err)
{
	const struct copy_args *args = call->args;
	bh_auto(data_close) struct data data = { 0 };

	if (data_open(call->globals, &data, err) < 0)
		return bh_err_result(err);
	return named_snapshot(&data.host, call->operands[0], call->operands[1], args->disk_only,
			      err);
}

const struct cli_command cmd_sandbox_snapshot = {
	.name = "sandbox snapshot",
	.operands = "NAME IMAGE",
	.summary = "make an image of a sandbox, with its memory",
	.min_operands = 2,
	.max_operands = 2,
	.options = copy_options,
	.args_size = sizeof(struct copy_args),
	.own_wording = true,
	.run = snapshot_run,
};

static int fork_run(const struct cli_call *call, struct bh_err *err)
{
	const struct copy_args *args = call->args;
	bh_auto(data_close) struct data data = { 0 };
	char *const *children = call->operands + 1;
	size_t count = 0;

	while (children[count])
		count++;
	if (data_open(call->globals, &data, err) < 0)
		return bh_err_result(err);
	return named_fork(&data.host, call->operands[0], children, count, args->disk_only, err);
}

const struct cli_command cmd_sandbox_fork = {
	.name = "sandbox fork",
	.operands = "NAME NEW...",
	.summary = "start copies of a sandbox, with its processes, while it runs on",
	.min_operands = 2,
	.max_operands = CLI_ANY_NUMBER,
	.options = copy_options,
	.args_size = sizeof(struct copy_args),
	.own_wording = true,
	.run = fork_run,
};
