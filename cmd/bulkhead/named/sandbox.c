/* bulkhead sandbox, and its commands start, stop and remove. */
#include "named/sandbox.h"

#include <limits.h>

#include "commands.h"
#include "units.h"

#define STOP_GRACE_DEFAULT "10s"

static int start_one(const struct data *data, const struct cli_call *call, const char *name,
		     struct bh_err *err)
{
	return named_start(&data->host, name, err);
}

static int start_run(const struct cli_call *call, struct bh_err *err)
{
	return data_for_each(call, start_one, err);
}

static const struct cli_command start = {
	.name = "sandbox start",
	.operands = "NAME...",
	.summary = "start stopped sandboxes from their disks",
	.min_operands = 1,
	.max_operands = CLI_ANY_NUMBER,
	.own_wording = true,
	.run = start_run,
};

struct stop_args {
	const char *timeout;
};

static int stop_one(const struct data *data, const struct cli_call *call, const char *name,
		    struct bh_err *err)
{
	const struct stop_args *args = call->args;
	int64_t grace_ms = 0;

	if (units_parse_timeout(args->timeout ?: STOP_GRACE_DEFAULT, &grace_ms, err) < 0)
		return bh_wrap(err, "--timeout");
	return named_stop(&data->host, name, (int)bh_min(grace_ms, INT_MAX), err);
}

static int stop_run(const struct cli_call *call, struct bh_err *err)
{
	return data_for_each(call, stop_one, err);
}

static const struct cli_option stop_options[] = {
	CLI_STRING("timeout", 't', struct stop_args, timeout, "DURATION",
		   "kill what is left this long after SIGTERM (default: " STOP_GRACE_DEFAULT ")"),
	CLI_END,
};

static const struct cli_command stop = {
	.name = "sandbox stop",
	.operands = "NAME...",
	.summary = "end the processes of sandboxes, and keep their disks",
	.min_operands = 1,
	.max_operands = CLI_ANY_NUMBER,
	.options = stop_options,
	.args_size = sizeof(struct stop_args),
	.own_wording = true,
	.run = stop_run,
};

struct remove_args {
	bool force;
};

static int remove_one(const struct data *data, const struct cli_call *call, const char *name,
		      struct bh_err *err)
{
	const struct remove_args *args = call->args;
	int result = named_remove(&data->host, name, err);

	return result < 0 && args->force && err->kind == BH_ERR_NOT_FOUND ? 0 : result;
}

static int remove_run(const struct cli_call *call, struct bh_err *err)
{
	return data_for_each(call, remove_one, err);
}

static const struct cli_option remove_options[] = {
	CLI_FLAG("force", 'f', struct remove_args, force,
		 "succeed even if there is no such sandbox"),
	CLI_END,
};

static const struct cli_command remove_sandboxes = {
	.name = "sandbox remove",
	.operands = "NAME...",
	.summary = "kill sandboxes, and delete their disks",
	.min_operands = 1,
	.max_operands = CLI_ANY_NUMBER,
	.options = remove_options,
	.args_size = sizeof(struct remove_args),
	.own_wording = true,
	.run = remove_run,
};

static const struct cli_command *const subcommands[] = {
	&cmd_sandbox_create,
	&cmd_sandbox_exec,
	&cmd_sandbox_cp,
	&cmd_sandbox_list,
	&cmd_sandbox_allow,
	&cmd_sandbox_pause,
	&cmd_sandbox_resume,
	&cmd_sandbox_attach,
	&cmd_sandbox_snapshot,
	&cmd_sandbox_fork,
	&stop,
	&start,
	&remove_sandboxes,
	NULL,
};

const struct cli_command cmd_sandbox = {
	.name = "sandbox",
	.summary = "manage named sandboxes, which keep their files between commands",
	.subcommands = subcommands,
};
