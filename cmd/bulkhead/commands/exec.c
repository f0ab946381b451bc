#include "base/alloc.h"
#include "caller.h"
#include "commands.h"
#include "oci/spec.h"
#include "rootless.h"
#include "supervisor/client.h"

#define EXEC_FAILURE_STATUS 255

struct exec_args {
	struct caller_args caller;
	const char *process;
	const char *cwd, *user, *cgroup, *apparmor, *process_label;
	struct cli_list env, additional_gids, capabilities;
	bool tty, ignore_paused;
	struct cli_switch no_new_privs;
};

static void override(char **field, const char *text)
{
	if (text && *text) {
		free(*field);
		*field = bh_strdup(text);
	}
}

/* Returns what follows the number, or NULL if there is none. */
static const char *parse_id(const char *text, uint32_t *out)
{
	char *end;
	unsigned long long value = strtoull(text, &end, 10);

	*out = (uint32_t)value;
	return *text >= '0' && *text <= '9' && value <= UINT32_MAX ? end : NULL;
}

static int set_user(Oci__User *user, const struct exec_args *args, struct bh_err *err)
{
	const char *rest = args->user && *args->user ? parse_id(args->user, &user->uid) : "";

	if (rest && *rest == ':')
		rest = parse_id(rest + 1, &user->gid);
	if (!bh_streq(rest, ""))
		return bh_refuse(err, EINVAL, "--user: \"%s\" is not UID or UID:GID, in numbers",
				 args->user);
	user->has_uid = user->has_gid = true;

	user->additional_gids =
		bh_realloc(user->additional_gids,
			   user->n_additional_gids + args->additional_gids.count, sizeof(uint32_t));
	for (size_t i = 0; i < args->additional_gids.count; i++) {
		const char *text = args->additional_gids.items[i];

		if (!bh_streq(parse_id(text, &user->additional_gids[user->n_additional_gids++]),
			      ""))
			return bh_refuse(err, EINVAL,
					 "additional-gids must be a positive number %s", text);
	}
	return 0;
}

/* As in runc, it is ambient only where that can work: with an inheritable set. */
static void add_capability(Oci__Process *process, const char *name)
{
	Oci__Capabilities *sets;

	if (!process->capabilities)
		process->capabilities = bh_message_new(&oci__capabilities__descriptor);
	sets = process->capabilities;
	bh_strings_add(&sets->bounding, &sets->n_bounding, name);
	bh_strings_add(&sets->effective, &sets->n_effective, name);
	bh_strings_add(&sets->permitted, &sets->n_permitted, name);
	if (sets->n_inheritable > 0)
		bh_strings_add(&sets->ambient, &sets->n_ambient, name);
}

static int apply_options(const struct cli_call *call, Oci__Process *process, struct bh_err *err)
{
	const struct exec_args *args = call->args;

	while (process->n_args > 0 && (call->operand_count > 1 || !args->process))
		free(process->args[--process->n_args]);
	for (size_t i = 1; i < call->operand_count; i++)
		bh_strings_add(&process->args, &process->n_args, call->operands[i]);
	for (size_t i = 0; i < args->env.count; i++)
		bh_strings_add(&process->env, &process->n_env, args->env.items[i]);
	for (size_t i = 0; i < args->capabilities.count; i++)
		add_capability(process, args->capabilities.items[i]);
	override(&process->cwd, args->cwd);
	override(&process->apparmor_profile, args->apparmor);
	override(&process->selinux_label, args->process_label);
	process->terminal = args->tty || (args->process && process->terminal);
	process->has_terminal = true;
	if (args->no_new_privs.given)
		process->no_new_privileges = args->no_new_privs.on;
	process->has_no_new_privileges = true;
	if (process->n_args == 0)
		return bh_refuse(err, EINVAL, "process args cannot be empty");
	if (set_user(process->user, args, err) < 0)
		return bh_err_result(err);
	return oci_process_check(process, err);
}

static int choose_process(const struct cli_call *call, const struct state *state,
			  Oci__Process **out, struct bh_err *err)
{
	const struct exec_args *args = call->args;

	if (!args->process)
		*out = bh_message_copy(state->record->process);
	else if (oci_process_load(args->process, out, err) < 0)
		return bh_err_result(err);
	if (!*out || !(*out)->user)
		return bh_refuse(err, EINVAL, "the state in %s has no process", state->path);
	return apply_options(call, *out, err);
}

static int start(struct caller *caller, const struct exec_args *args, const struct state *state,
		 Oci__Process *process, struct bh_err *err)
{
	Supervisor__V1__ExecRequest request = SUPERVISOR__V1__EXEC_REQUEST__INIT;
	int result;

	if (caller_open(caller, &args->caller, process, err) < 0 ||
	    caller_take_foreground(caller, state, CALLER_JOB_EXEC, err) < 0)
		return bh_err_result(err);
	request.process = process;
	request.standin_pid = caller->standin.pid;
	request.options = &caller->options;
	request.cgroup = (char *)args->cgroup;
	request.has_ignore_paused = request.ignore_paused = args->ignore_paused;
	request.has_joined_output = request.joined_output = caller->standin.joined_output;
	result = supervisor_call(state->dir_fd, "Exec", &request,
				 &(struct bh_fds){ 1, { caller->standin.link_fd } }, NULL, err);
	bh_closep(&caller->standin.link_fd);
	return result < 0 ? result : caller_announce(caller, err);
}

static int exec_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(caller_close) struct caller caller = CALLER_NONE;
	bh_auto(bh_message_freep) Oci__Process *process = NULL;
	bh_auto(state_freep) struct state *state = NULL;
	const struct exec_args *args = call->args;

	if (state_load(call->globals->root, call->operands[0], &state, err) < 0 ||
	    container_check_exec(state_status(state), args->ignore_paused, err) < 0 ||
	    choose_process(call, state, &process, err) < 0)
		return bh_blame_caller(err);
	if (rootless_join(state, err) < 0 || start(&caller, args, state, process, err) < 0) {
		standin_abandon(&caller.standin);
		return bh_err_result(err);
	}
	return caller_wait(&caller, err);
}

static const struct cli_option exec_options[] = {
	CLI_STRING("process", 'p', struct exec_args, process, "FILE",
		   "take the process from this JSON file; other options win"),
	CLI_FLAG("detach", 'd', struct exec_args, caller.detach, "return once the program runs"),
	CALLER_OPTIONS(struct exec_args),
	CLI_STRING("cwd", 0, struct exec_args, cwd, "DIR", "the working directory"),
	CLI_LIST("env", 'e', struct exec_args, env, "NAME=VALUE", "set a variable"),
	CLI_FLAG("tty", 't', struct exec_args, tty, "give the process a terminal"),
	CLI_STRING("user", 'u', struct exec_args, user, "UID[:GID]", "run as this user"),
	CLI_LIST("additional-gids", 'g', struct exec_args, additional_gids, "GID",
		 "add a supplementary group"),
	CLI_LIST("cap", 'c', struct exec_args, capabilities, "NAME", "add a capability"),
	CLI_SWITCH("no-new-privs", 0, struct exec_args, no_new_privs, "set no_new_privs"),
	CLI_STRING("apparmor", 0, struct exec_args, apparmor, "PROFILE",
		   "the AppArmor profile, if it is Docker's or Podman's default"),
	CLI_STRING("process-label", 0, struct exec_args, process_label, "LABEL",
		   "the SELinux label, if it is Docker's or Podman's default"),
	CLI_STRING("cgroup", 0, struct exec_args, cgroup, "PATH",
		   "run in this cgroup, beneath the container's in the guest"),
	CLI_FLAG("ignore-paused", 0, struct exec_args, ignore_paused,
		 "wait for the resume instead of failing"),
	CLI_END,
};

const struct cli_command cmd_exec = {
	.name = "exec",
	.operands = "ID [PROGRAM [ARGUMENT...]]",
	.summary = "run another process in a container",
	.min_operands = 1,
	.max_operands = CLI_ANY_NUMBER,
	.options_first = true,
	.options = exec_options,
	.args_size = sizeof(struct exec_args),
	.failure_status = EXEC_FAILURE_STATUS,
	.operation = RUNC_EXEC,
	.run = exec_run,
};
