/* bulkhead sandbox cp. */
#include <signal.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "named/exec.h"
#include "named/sandbox.h"

struct cp_args {
	const char *user;
};

/* The colon of NAME:PATH, or NULL for a path of the host's, in which a slash comes before any. */
static const char *find_colon(const char *operand)
{
	const char *mark = strpbrk(operand, ":/");

	return mark && *mark == ':' ? mark : NULL;
}

static int cp_run(const struct cli_call *call, struct bh_err *err)
{
	const struct cp_args *args = call->args;
	bool inward = find_colon(call->operands[1]) != NULL;
	const char *operand = call->operands[inward], *outside = call->operands[!inward];
	const char *colon = find_colon(operand), *inside;
	bh_auto(named_link_close) struct named_link link = NAMED_LINK_NONE;
	bh_auto(data_close) struct data data = { 0 };
	bh_auto(bh_freep) char *name = NULL;

	if (!colon || find_colon(outside) || !*outside)
		return bh_refuse(
			err, EINVAL,
			"one path must be NAME:PATH, and the other the host's; start that with ./ if it has a colon");
	if (bh_streq(outside, "-"))
		return bh_refuse(
			err, EINVAL,
			"cp takes no stream: use exec with cat or tar, or ./- for a file of that name");
	name = bh_format("%.*s", (int)(colon - operand), operand);
	inside = colon[1] ? colon + 1 : ".";
	if (data_open(call->globals, &data, err) < 0 ||
	    named_connect(&data.host, name, &link, err) < 0)
		return bh_err_result(err);
	signal(SIGPIPE, SIG_IGN);
	if (inward)
		return named_copy_in(&link, &(struct named_copy){ outside, inside, args->user },
				     err);
	return named_copy_out(&link, &(struct named_copy){ inside, outside }, umask(077), err);
}

static const struct cli_option cp_options[] = {
	CLI_STRING("user", 'u', struct cp_args, user, "USER[:GROUP]",
		   "who owns what is copied in (default: the sandbox's user)"),
	CLI_END,
};

const struct cli_command cmd_sandbox_cp = {
	.name = "sandbox cp",
	.operands = "SOURCE DESTINATION",
	.summary = "copy a file or a folder in or out; a sandbox's path is NAME:PATH",
	.min_operands = 2,
	.max_operands = 2,
	.options = cp_options,
	.args_size = sizeof(struct cp_args),
	.own_wording = true,
	.run = cp_run,
};
