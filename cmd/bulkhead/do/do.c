/* bulkhead do: visits a sandbox that has a workspace, and runs one command in it. */
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/message.h"
#include "commands.h"
#include "do/join.h"
#include "do/plan.h"
#include "named/attach.h"
#include "shell_status.h"

/* How long a command that has run out of time gets between SIGTERM and SIGKILL. */
#define TIMEOUT_GRACE_MS 5000

static const struct do_step *const steps[] = {
	&do_user_step,	  &do_root_step,   &do_repository_step, &do_profile_step,  &do_tools_step,
	&do_journal_step, &do_review_step, &do_protection_step, &do_refusals_step,
};

static int make_plan(struct do_plan *plan, struct bh_err *err)
{
	for (size_t i = 0; i < bh_countof(steps); i++)
		if (steps[i]->options && steps[i]->options(plan, err) < 0)
			return bh_err_result(err);
	if (do_plan_begin(plan, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < bh_countof(steps); i++)
		if (steps[i]->prepare && steps[i]->prepare(plan, err) < 0)
			return bh_err_result(err);
	return do_plan_add_mounts(plan, err);
}

/* One that joins a sandbox has that sandbox's workspace, of which its own may be a part. */
static int begin_visit(struct do_plan *plan, struct bh_err *err)
{
	struct named_config config = {
		.name = plan->args->name,
		.image = plan->args->image,
		.sandbox = plan->sandbox,
		.disk_only = true,
		.libexec_dir = plan->data.settings->libexec_dir,
	};

	if (access_parse_disk(plan->args->disk, &config.disk_bytes, err) < 0 ||
	    named_visit_begin(&plan->data.host, &config, &plan->visit, err) < 0)
		return bh_err_result(err);
	free(plan->workspace);
	plan->workspace =
		bh_strdup(plan->visit.first ? plan->sandbox->workspace->path
					    : plan->visit.entry->record->sandbox->workspace->path);
	return 0;
}

/* A failure after the command is reported, and changes only a status that says all is well. */
static int add_failure(int status, const struct bh_err *failure)
{
	fprintf(stderr, "bulkhead: %s\n", failure->text);
	return status ?: SHELL_STATUS_OWN_FAILURE;
}

static int run_command(struct do_plan *plan, struct named_command command, struct bh_err *err)
{
	const mode_t mask = umask(0);
	int status;

	umask(mask);
	command.umask = &mask;
	command.grace_ms = TIMEOUT_GRACE_MS;
	command.suspendable = command.confirms_input = true;
	if (named_visit_enter(&plan->visit, plan->sandbox, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < bh_countof(steps); i++)
		if (steps[i]->started && steps[i]->started(plan, err) < 0)
			return bh_err_result(err);
	status = attach_run(&plan->visit.link, command, plan->terminal, err);
	if (status < 0 && attach_failure_status())
		return add_failure(attach_failure_status(), err);
	return status < 0 ? shell_status_of(err) : status;
}

/* A signal cuts the wait for the sandbox short, but the steps that follow still run. */
static int leave(struct named_visit *visit, struct bh_err *err)
{
	bh_auto(bh_closep) int signal_fd = -1;
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGQUIT);
	sigaddset(&set, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	signal_fd = signalfd(-1, &set, SFD_CLOEXEC);
	return named_visit_leave(visit, signal_fd, err);
}

static int visit(struct do_plan *plan, const struct named_command *command, struct bh_err *err)
{
	struct bh_err later;
	size_t begun = 0;
	int status;

	while (begun < bh_countof(steps) &&
	       (!steps[begun]->before || steps[begun]->before(plan, err) >= 0))
		begun++;
	status = begun < bh_countof(steps) ? bh_err_result(err) : run_command(plan, *command, err);
	if (leave(&plan->visit, &later) < 0)
		status = add_failure(status, &later);
	while (begun-- > 0)
		if (steps[begun]->after && steps[begun]->after(plan, &later) < 0)
			status = add_failure(status, &later);
	return status;
}

static int do_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(do_plan_free) struct do_plan plan = {
		call->globals, (struct do_args *)call->args, call->operands,
		call->words,   .visit = NAMED_VISIT_NONE,    .run = { .fd = -1 }
	};
	bh_auto(bh_message_freep) Store__Defaults *asked =
		bh_message_new(&store__defaults__descriptor);

	if (make_plan(&plan, err) < 0 ||
	    attach_gather_environment(&plan.args->access.env, plan.terminal, asked, err) < 0 ||
	    begin_visit(&plan, err) < 0)
		return bh_err_result(err);
	return visit(&plan,
		     &(struct named_command){
			     .args = *plan.command ? plan.command : named_shell,
			     .user = plan.args->user,
			     .working_dir = plan.working_dir,
			     .env = asked->env,
			     .joined_output = attach_outputs_are_one_file(),
			     .timeout_ms = plan.timeout_ms,
		     },
		     err);
}

int do_join(const struct globals *globals, const struct store_entry *sandbox,
	    const struct named_command *command, bool with_terminal, struct bh_err *err)
{
	const Store__Sandbox *stored = sandbox->record->sandbox;
	struct do_args args = { .name = sandbox->name, .workspace = stored->workspace->folder };
	bh_auto(do_plan_free) struct do_plan plan = { globals, &args, (char **)command->args,
						      .visit = NAMED_VISIT_NONE };

	if (make_plan(&plan, err) < 0)
		return bh_err_result(err);
	do_plan_resume(&plan, stored);
	plan.terminal = with_terminal;
	return begin_visit(&plan, err) ?: visit(&plan, command, err);
}

const struct cli_option do_options[] = {
	CLI_LIST("profile", 0, struct do_args, profiles, "NAME",
		 "start from saved flags: see bulkhead profile list"),
	CLI_STRING("workspace", 'w', struct do_args, workspace, "DIR",
		   "the writable folder (default: the current directory)"),
	CLI_STRING("name", 'n', struct do_args, name, "NAME",
		   "keep the sandbox's home and installs under this name, or join it"),
	CLI_STRING("image", 0, struct do_args, image, "IMAGE",
		   "see this image instead of the host's programs"),
	CLI_STRING("rootfs", 0, struct do_args, rootfs, "DIR",
		   "see this root file system instead of the host's programs"),
	CLI_STRING("user", 'u', struct do_args, user, "USER[:GROUP]",
		   "run it as this user of the sandbox (default: you)"),
	CLI_LIST("publish", 'p', struct do_args, publish, "[HOST_PORT:]PORT",
		 "open one of its TCP ports on the host's loopback"),
	CLI_STRING("disk", 0, struct do_args, disk, "SIZE", "the size of its disk (default: 16g)"),
	CLI_STRING("undo-limit", 0, struct do_args, undo_limit, "SIZE",
		   "how much to save for `bulkhead undo` (default: 1g; 0 records nothing)"),
	CLI_LIST("unprotect", 0, struct do_args, unprotect, "PATTERN",
		 "let changes to these protected files reach the host at once"),
	CLI_LIST("hide", 0, struct do_args, hide, "PATTERN",
		 "keep these files out of sight, besides .env and its like"),
	CLI_LIST("unhide", 0, struct do_args, unhide, "PATTERN", "show these .env files"),
	ACCESS_OPTIONS(struct do_args),
	CLI_STRING("timeout", 0, struct do_args, access.timeout, "DURATION",
		   "end it after this long, such as 90s or 10m, with status 124"),
	CLI_END,
};

const struct cli_command cmd_do = {
	.name = "do",
	.operands = "[-- PROGRAM [ARGUMENT...]]",
	.summary = "run a command or a shell in a sandbox that reaches only what it is given",
	.max_operands = CLI_ANY_NUMBER,
	.options_first = true,
	.options = do_options,
	.args_size = sizeof(struct do_args),
	.usage_status = SHELL_STATUS_OWN_FAILURE,
	.failure_status = SHELL_STATUS_OWN_FAILURE,
	.own_wording = true,
	.run = do_run,
};
