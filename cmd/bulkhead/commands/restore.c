#include "base/message.h"
#include "commands.h"
#include "creation.h"
#include "criu_args.h"

/* It starts as run's arguments do, so that run's options fit it. */
struct restore_args {
	struct creation_args creation;
	struct criu_args criu;
};

static int restore_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(bh_message_freep) Checkpoint__Options *options = NULL;
	struct restore_args *args = call->args;

	if (criu_args_read(&args->criu, &options, err) < 0)
		return bh_err_result(err);
	args->creation.restore = options;
	return cmd_run.run(call, err);
}

static const struct cli_option restore_options[] = {
	CREATION_OPTIONS,
	CLI_FLAG("detach", 'd', struct creation_args, caller.detach,
		 "return once the processes run"),
	CLI_FLAG("no-subreaper", 0, struct creation_args, no_subreaper,
		 "always so: a container's orphans stay in its guest"),
	CRIU_OPTIONS(struct restore_args),
	CLI_FLAG("tcp-close", 0, struct restore_args, criu.tcp_close,
		 "close the checkpoint's TCP connections, and keep its listening sockets"),
	CLI_END,
};

const struct cli_command cmd_restore = {
	.name = "restore",
	.operands = "ID",
	.summary = "run a container from a checkpoint",
	.min_operands = 1,
	.max_operands = 1,
	.options = restore_options,
	.args_size = sizeof(struct restore_args),
	.operation = RUNC_CREATE,
	.run = restore_run,
};
