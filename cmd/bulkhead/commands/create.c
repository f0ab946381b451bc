#include "commands.h"
#include "creation.h"

static int create_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(creation_close) struct creation creation = CREATION_NONE;
	struct creation_args *args = call->args;

	args->caller.detach = true;
	return creation_begin(&creation, call, err);
}

static const struct cli_option create_options[] = { CREATION_OPTIONS, CLI_END };

const struct cli_command cmd_create = {
	.name = "create",
	.operands = "ID",
	.summary = "start a guest and prepare a container in it, without running its program",
	.min_operands = 1,
	.max_operands = 1,
	.options = create_options,
	.args_size = sizeof(struct creation_args),
	.operation = RUNC_CREATE,
	.run = create_run,
};
