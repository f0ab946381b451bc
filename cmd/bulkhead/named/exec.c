/* bulkhead sandbox exec. */
#include "base/message.h"
#include "do/join.h"
#include "named/attach.h"
#include "named/notices.h"
#include "named/sandbox.h"
#include "shell_status.h"
#include "units.h"

struct exec_args {
	const char *user, *workdir, *timeout;
	struct cli_list env;
	struct cli_switch tty;
};

static bool wants_terminal(const struct exec_args *args)
{
	return args->tty.given ? args->tty.on : attach_wants_terminal();
}

static int parse_timeout(const char *text, uint64_t *out, struct bh_err *err)
{
	int64_t ms = 0;

	if (text && units_parse_timeout(text, &ms, err) < 0)
		return bh_wrap(err, "--timeout");
	if (text && ms <= 0)
		return bh_refuse(err, EINVAL, "--timeout: %s is out of range", text);
	*out = ms;
	return 0;
}

/* With a terminal, notices wait until the end, where they cannot disturb a program's screen. */
static int run(const struct named_host *host, const char *name, const struct named_command *command,
	       bool with_terminal, struct bh_err *err)
{
	bh_auto(named_link_close) struct named_link link = NAMED_LINK_NONE;
	int status;

	if (named_connect(host, name, &link, err) < 0)
		return bh_err_result(err);
	notices_follow(&link, with_terminal);
	status = attach_run(&link, *command, with_terminal, err);
	notices_flush();
	return status < 0 ? shell_status_of(err) : status;
}

static int exec_run(const struct cli_call *call, struct bh_err *err)
{
	const struct exec_args *args = call->args;
	bh_auto(bh_message_freep) Store__Defaults *asked =
		bh_message_new(&store__defaults__descriptor);
	bh_auto(data_close) struct data data = { 0 };
	bh_auto(store_entry_freep) struct store_entry *sandbox = NULL;
	struct named_command command = {
		.args = call->operands[1] ? call->operands + 1 : named_shell,
		.user = args->user,
		.working_dir = args->workdir,
		.joined_output = attach_outputs_are_one_file(),
	};

	if (attach_gather_environment(&args->env, wants_terminal(args), asked, err) < 0 ||
	    parse_timeout(args->timeout, &command.timeout_ms, err) < 0 ||
	    data_open(call->globals, &data, err) < 0)
		return bh_err_result(err);
	command.env = asked->env;
	if (store_get(data.store, STORE_SANDBOX, call->operands[0], STORE_UNLOCKED, &sandbox,
		      err) == 0 &&
	    sandbox->record->sandbox && sandbox->record->sandbox->workspace)
		return do_join(call->globals, sandbox, &command, wants_terminal(args), err);
	return run(&data.host, call->operands[0], &command, wants_terminal(args), err);
}

static const struct cli_option exec_options[] = {
	CLI_STRING("user", 'u', struct exec_args, user, "USER[:GROUP]",
		   "run it as this user, by name or number"),
	CLI_STRING("workdir", 'w', struct exec_args, workdir, "DIR", "start it in this folder"),
	CLI_LIST("env", 'e', struct exec_args, env, "NAME[=VALUE]",
		 "set a variable, or pass ours on"),
	CLI_SWITCH("tty", 't', struct exec_args, tty,
		   "give it a terminal (default: if our stdio is one)"),
	CLI_STRING("timeout", 0, struct exec_args, timeout, "DURATION",
		   "end it after this long, such as 90s or 10m, with status 124"),
	CLI_END,
};

const struct cli_command cmd_sandbox_exec = {
	.name = "sandbox exec",
	.operands = "NAME [-- PROGRAM [ARGUMENT...]]",
	.summary = "run a command in a sandbox, or a shell",
	.min_operands = 1,
	.max_operands = CLI_ANY_NUMBER,
	.options = exec_options,
	.args_size = sizeof(struct exec_args),
	.usage_status = SHELL_STATUS_OWN_FAILURE,
	.failure_status = SHELL_STATUS_OWN_FAILURE,
	.own_wording = true,
	.command_operand = 2,
	.run = exec_run,
};

struct attach_args {
	bool continues_input;
};

static const struct cli_option attach_options[] = {
	CLI_FLAG("stdin", 0, struct attach_args, continues_input,
		 "take our stdin as the rest of an input that was cut off"),
	CLI_END,
};

static int attach_again_run(const struct cli_call *call, struct bh_err *err)
{
	const struct attach_args *args = call->args;
	bh_auto(named_link_close) struct named_link link = NAMED_LINK_NONE;
	bh_auto(data_close) struct data data = { 0 };

	if (data_open(call->globals, &data, err) < 0 ||
	    named_connect(&data.host, call->operands[0], &link, err) < 0)
		return bh_err_result(err);
	return attach_again(&link, args->continues_input, err);
}

const struct cli_command cmd_sandbox_attach = {
	.name = "sandbox attach",
	.operands = "NAME",
	.summary = "return to the latest command that a pause cut off",
	.min_operands = 1,
	.max_operands = 1,
	.options = attach_options,
	.args_size = sizeof(struct attach_args),
	.usage_status = SHELL_STATUS_OWN_FAILURE,
	.failure_status = SHELL_STATUS_OWN_FAILURE,
	.own_wording = true,
	.run = attach_again_run,
};
