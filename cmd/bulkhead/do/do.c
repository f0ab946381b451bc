#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/message.h"
#include "commands.h"
#include "creation.h"
#include "do/plan.h"
#include "shell_status.h"

#define OVERFLOW_ID 65534 /* what an owner is shown as, if our user namespace lacks it */

/* As the workspace's owner, so that what the command makes there is theirs even under sudo. */
static int choose_user(struct do_plan *plan, struct bh_err *err)
{
	struct stat workspace;

	if (stat(plan->workspace, &workspace) < 0)
		return bh_fail(err, errno, "stat %s", plan->workspace);
	plan->uid = workspace.st_uid == OVERFLOW_ID ? 0 : workspace.st_uid;
	plan->gid = workspace.st_gid == OVERFLOW_ID ? 0 : workspace.st_gid;
	return 0;
}

static int prepare(struct do_plan *plan, uint32_t memory_mib, Oci__Spec **spec, char **image,
		   struct bh_err *err)
{
	if (do_unshare(err) < 0 || choose_user(plan, err) < 0 ||
	    do_mount_root(plan->dir, plan->args->rootfs, memory_mib, image, err) < 0 ||
	    (!plan->args->rootfs && do_furnish_root(plan->dir, plan->uid, plan->gid, err) < 0) ||
	    do_write_names(plan->dir, err) < 0)
		return bh_err_result(err);
	return do_spec(plan, spec, err);
}

static int run_sandbox(const struct cli_call *call, Supervisor__V1__CreateRequest *request,
		       struct bh_err *err)
{
	bh_auto(creation_close) struct creation creation = CREATION_NONE;
	static const struct caller_args foreground;
	uint64_t random = 0;
	char id[32];

	if (getrandom(&random, sizeof(random), 0) < 0)
		return bh_fail(err, errno, "choose an id");
	snprintf(id, sizeof(id), "do-%012llx", (unsigned long long)random >> 16);
	request->sandbox->id = id;
	creation.job = CALLER_JOB_COMMAND;
	if (creation_supervise(&creation, call->globals, &foreground, request, STDERR_FILENO, err) <
	    0)
		return shell_status_of(err);
	return creation_run(&creation, false, err);
}

static int do_run(const struct cli_call *call, struct bh_err *err)
{
	/* Every sandbox mounts its own root here, each in its own namespace. */
	bh_auto(bh_freep) char *dir = bh_format("%s/.do", call->globals->root);
	struct do_plan plan = { .args = call->args, .command = call->operands, .dir = dir };
	bh_auto(bh_message_freep) Policy__File *rules = NULL;
	bh_auto(bh_message_freep) Oci__Spec *spec = NULL;
	bh_auto(bh_freep) char *workspace = NULL;
	bh_auto(bh_freep) char *origin = NULL;
	bh_auto(bh_freep) char *image = NULL;
	Supervisor__V1__CreateRequest request = SUPERVISOR__V1__CREATE_REQUEST__INIT;
	Sandbox__V1__Config sandbox = SANDBOX__V1__CONFIG__INIT;

	if (access_policy(&plan.args->access, &rules, &origin, err) < 0 ||
	    do_workspace(plan.args, &workspace, err) < 0)
		return bh_err_result(err);
	plan.workspace = workspace;
	if (prepare(&plan, rules->limits->memory_mib, &spec, &image, err) < 0)
		return bh_err_result(err);
	sandbox.spec = spec;
	sandbox.extra_policy = rules;
	sandbox.extra_origin = origin;
	sandbox.has_no_ingress = sandbox.no_ingress = true;
	sandbox.has_dies_with_caller = sandbox.dies_with_caller = true;
	request.sandbox = &sandbox;
	request.bundle = dir;
	request.root_origin = image;
	request.has_shell_statuses = request.shell_statuses = true;
	return run_sandbox(call, &request, err);
}

static const struct cli_option do_options[] = {
	CLI_STRING("workspace", 'w', struct do_args, workspace, "DIR",
		   "the writable folder (default: the current directory)"),
	CLI_STRING("rootfs", 0, struct do_args, rootfs, "DIR",
		   "see this root file system instead of the host's programs"),
	ACCESS_OPTIONS(struct do_args),
	CLI_STRING("timeout", 0, struct do_args, access.timeout, "DURATION",
		   "end it after this long, such as 90s or 10m, with status 124"),
	CLI_END,
};

const struct cli_command cmd_do = {
	.name = "do",
	.operands = "-- PROGRAM [ARGUMENT...]",
	.summary = "run one command in a throwaway sandbox that reaches only what it is given",
	.min_operands = 1,
	.max_operands = CLI_ANY_NUMBER,
	.options_first = true,
	.options = do_options,
	.args_size = sizeof(struct do_args),
	.usage_status = SHELL_STATUS_OWN_FAILURE,
	.failure_status = SHELL_STATUS_OWN_FAILURE,
	.own_wording = true,
	.run = do_run,
};
