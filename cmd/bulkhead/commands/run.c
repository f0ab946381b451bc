#include "commands.h"
#include "creation.h"

static int run_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(creation_close) struct creation creation = CREATION_NONE;
	const struct creation_args *args = call->args;
	int status = creation_begin(&creation, call, err);

	if (status == 0)
		status = creation_run(&creation, args->keep, err);
	return status;
}

static const struct cli_option run_options[] = {
	CREATION_OPTIONS,
	CLI_FLAG("detach", 'd', struct creation_args, caller.detach,
		 "return once the program runs"),
	CLI_FLAG("keep", 0, struct creation_args, keep, "leave the container to be deleted later"),
	CLI_FLAG("no-subreaper", 0, struct creation_args, no_subreaper,
		 "always so: a container's orphans stay in its guest"),
	CLI_END,
};

const struct cli_command cmd_run = {
	.name = "run",
	.operands = "ID",
	.summary = "create a container, start it, wait for it and delete it",
	.min_operands = 1,
	.max_operands = 1,
	.options = run_options,
	.args_size = sizeof(struct creation_args),
	.operation = RUNC_CREATE,
	.run = run_run,
};
