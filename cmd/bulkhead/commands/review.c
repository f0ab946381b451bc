/* bulkhead review: checks the options, and leaves the work to bulkhead-review. */
#include "protocol/review.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "commands.h"
#include "settings/programs.h"
#include "settings/settings.h"

struct review_args {
	const char *workspace, *format;
	bool list, accept, drop, all, force;
};

static int check_options(const struct review_args *args, size_t path_count, struct bh_err *err)
{
	bool decides = args->accept || args->drop;

	if (args->accept + args->drop + (args->list || args->format) > 1)
		return bh_refuse(err, EINVAL, "give only one of --accept, --drop and --list");
	if (args->force && !args->accept)
		return bh_refuse(err, EINVAL, "--force goes with --accept");
	if (args->all && (!decides || path_count > 0))
		return bh_refuse(err, EINVAL,
				 "--all goes with --accept or --drop, in place of paths");
	if (decides && !args->all && path_count == 0)
		return bh_refuse(err, EINVAL, "name the files to %s, or give --all",
				 args->accept ? "accept" : "drop");
	return cli_format_is_json(args->format, err);
}

static const char *task_of(const struct review_args *args, bool json)
{
	if (args->accept)
		return args->force ? REVIEW_FORCE_NAMED : REVIEW_ACCEPT_NAMED;
	if (args->drop)
		return REVIEW_DROP_NAMED;
	if (args->list || args->format)
		return json ? REVIEW_LIST_JSON : REVIEW_LIST;
	return isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) ? REVIEW_ASK : REVIEW_SHOW;
}

static int review_run(const struct cli_call *call, struct bh_err *err)
{
	const struct review_args *args = call->args;
	const char *named = args->workspace ?: ".";
	bh_auto(bh_freep) const char **argv = bh_alloc(call->operand_count + 5, sizeof(char *));
	bh_auto(settings_freep) struct settings *settings = NULL;
	bh_auto(bh_freep) char *program = NULL;
	bh_auto(bh_freep) char *folder = NULL;
	int json = check_options(args, call->operand_count, err);
	struct stat info;

	if (json < 0 || programs_find(REVIEW_PROGRAM, &program, err) < 0 ||
	    settings_load(call->globals->config, call->globals->engine, &settings, err) < 0)
		return bh_err_result(err);
	if (!(folder = realpath(named, NULL)) || stat(folder, &info) < 0)
		return bh_fail(err, errno, "find the workspace %s", named);
	if (!S_ISDIR(info.st_mode))
		return bh_refuse(err, EINVAL, "the workspace %s is not a folder", named);
	memcpy(argv,
	       (const char *[]){ REVIEW_PROGRAM, task_of(args, json), settings->data_dir, folder },
	       4 * sizeof(char *));
	memcpy(argv + 4, call->operands, call->operand_count * sizeof(char *));
	execv(program, (char *const *)argv);
	return bh_fail(err, errno, "run %s", program);
}

static const struct cli_option review_options[] = {
	CLI_STRING("workspace", 'w', struct review_args, workspace, "DIR",
		   "the workspace (default: the one around the current directory)"),
	CLI_FLAG("list", 'l', struct review_args, list, "list the changes, without their diffs"),
	CLI_STRING("format", 'f', struct review_args, format, "FORMAT",
		   "list them as a table or as json"),
	CLI_FLAG("accept", 0, struct review_args, accept, "give the host the named changes"),
	CLI_FLAG("drop", 0, struct review_args, drop, "throw the named changes away"),
	CLI_FLAG("all", 'a', struct review_args, all, "accept or drop every change"),
	CLI_FLAG("force", 0, struct review_args, force,
		 "accept even if you have changed the file since"),
	CLI_END,
};

const struct cli_command cmd_review = {
	.name = "review",
	.operands = "[PATH...]",
	.summary = "accept or drop the changes to protected files that a sandbox made",
	.max_operands = CLI_ANY_NUMBER,
	.options = review_options,
	.args_size = sizeof(struct review_args),
	.own_wording = true,
	.run = review_run,
};
