#include "named/exec.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/message.h"
#include "oci/edit.h"

#define TRIES_MAX 3
#define SUDO_FOLDER "/usr/local/bin"
#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

char *const named_shell[] = {
	"/bin/sh", "-c", "exec \"$(command -v \"${SHELL-}\" || command -v bash || echo /bin/sh)\"",
	NULL
};

static void put_variables(Oci__Process *process, char *const *entries, size_t count)
{
	for (size_t i = 0; i < count; i++)
		oci_put_variable(&process->env, &process->n_env, entries[i]);
}

static void put_variable(Oci__Process *process, const char *name, const char *value)
{
	bh_auto(bh_freep) char *entry = bh_format("%s=%s", name, value);

	put_variables(process, &entry, 1);
}

/* PATH is the first variable. It must lead to what the user installs, and to sudo. */
static void extend_path(Oci__Process *process, const Root__User *user)
{
	const char *given = strchr(process->env[0], '=') + 1;
	bh_auto(bh_freep) char *path = bh_format("%s/.local/bin:%s%s", user->home, given,
						 strstr(given, SUDO_FOLDER) ? "" : ":" SUDO_FOLDER);

	put_variable(process, "PATH", path);
}

/* Describes the workspace's user, who takes the place of the image's, unless another is asked for.
 */
static void put_user(Oci__Process *process, const Root__User *user, const char *asked)
{
	bh_auto(bh_freep) char *id = bh_format("%u", user->uid);
	bh_auto(bh_freep) char *name = bh_strdup(asked ?: id);

	*strchrnul(name, ':') = '\0';
	if (!bh_streq(name, id) && !bh_streq(name, user->name))
		return;
	process->user->has_uid = true;
	process->user->uid = user->uid;
	put_variable(process, "HOME", user->home);
	put_variable(process, "LOGNAME", user->name);
	put_variable(process, "USER", user->name);
}

static void set_environment(Oci__Process *process, const Store__Record *record,
			    const struct named_command *command)
{
	const Store__Workspace *workspace = record->sandbox->workspace;

	oci_put_variable(&process->env, &process->n_env, DEFAULT_PATH);
	put_variables(process, record->defaults->env, record->defaults->n_env);
	if (workspace) {
		extend_path(process, workspace->setup->user);
		put_user(process, workspace->setup->user, command->user);
		put_variables(process, workspace->env, workspace->n_env);
	}
	for (char *const *entry = command->env; entry && *entry; entry++)
		put_variables(process, entry, 1);
}

/* Its capabilities and limits are the init's, and the agent looks its user up. */
static Oci__Process *describe(const Store__Record *record, const struct named_command *command)
{
	Oci__Process *process = bh_message_new(&oci__process__descriptor);
	const Store__Workspace *workspace = record->sandbox->workspace;
	const char *home = workspace ? workspace->folder ?: workspace->path : record->defaults->working_dir ?: "/";
	const char *folder = command->working_dir ?: home;

	for (char *const *word = command->args; *word; word++)
		bh_strings_add(&process->args, &process->n_args, *word);
	process->cwd = folder[0] == '/' ? bh_strdup(folder) : bh_format("%s/%s", home, folder);
	process->user = bh_message_new(&oci__user__descriptor);
	process->user->has_umask = command->umask != NULL;
	process->user->umask = command->umask ? *command->umask : 0;
	process->has_terminal = process->terminal = command->terminal != NULL;
	process->console_size = bh_message_copy(command->terminal);
	set_environment(process, record, command);
	return process;
}

static char *default_user(const Store__Record *record)
{
	const Store__Workspace *workspace = record->sandbox->workspace;

	return workspace ? bh_format("%u", workspace->setup->user->uid)
			 : bh_strdup(record->defaults->user);
}

/* A link holds no lock, so a pause can come between its making and its use. */
static int reconnect(const struct named_link *link, struct bh_err *err)
{
	bh_auto(named_link_close) struct named_link again = NAMED_LINK_NONE;

	if (named_connect(&link->host, link->name, &again, err) < 0)
		return bh_err_result(err);
	return dup3(again.dir_fd, link->dir_fd, O_CLOEXEC) < 0 ? bh_fail(err, errno, "dup3") : 0;
}

int named_exec(const struct named_link *link, const struct named_command *command,
	       struct supervised *out, struct bh_err *err)
{
	bh_auto(bh_message_freep) Oci__Process *process = describe(link->record, command);
	bh_auto(bh_freep) char *user = default_user(link->record);
	Sandbox__V1__ExecRequest request = SANDBOX__V1__EXEC_REQUEST__INIT;
	Agent__ProcessOptions options = AGENT__PROCESS_OPTIONS__INIT;

	options.has_builtin = command->builtin != AGENT__BUILTIN__NONE;
	options.builtin = command->builtin;
	options.user = (char *)command->user ?: user;
	options.has_suspendable = options.suspendable = command->suspendable && command->terminal;
	options.has_confirm_input = options.confirm_input = command->confirms_input;
	options.has_discard_late_output = options.discard_late_output = true;
	request.id = NAMED_CONTAINER;
	request.process = process;
	request.options = &options;
	request.has_joined_output = request.joined_output = command->joined_output;
	request.has_timeout_ms = command->timeout_ms > 0;
	request.timeout_ms = command->timeout_ms;
	request.has_grace_ms = command->grace_ms > 0;
	request.grace_ms = command->grace_ms;
	for (int tries = 1; supervisor_exec(link->dir_fd, &request, out, err) < 0; tries++)
		if (tries == TRIES_MAX ||
		    (err->reason != BH_REASON_PAUSED && err->reason != BH_REASON_STOPPED) ||
		    reconnect(link, err) < 0)
			return bh_err_result(err);
	return 0;
}

int named_find_detached(const struct named_link *link, Sandbox__V1__DetachedExec **out,
			struct bh_err *err)
{
	bh_auto(bh_message_freep) Sandbox__V1__Description *description = NULL;
	const Sandbox__V1__ContainerInfo *info;

	if (supervisor_call_sandbox(link->dir_fd, "Describe", NULL, NULL, &description, err) < 0)
		return bh_err_result(err);
	info = description->n_containers > 0 ? description->containers[0] : NULL;
	if (!info || info->n_detached_execs == 0)
		return bh_refuse(err, ESRCH,
				 "no command in the sandbox was cut off by a pause or a snapshot");
	*out = bh_message_copy(info->detached_execs[info->n_detached_execs - 1]);
	return 0;
}

/* The supervisor of a paused sandbox may have gone before it was asked. */
static int explain_end(const struct named_link *link, struct bh_err *err)
{
	bh_auto(store_entry_freep) struct store_entry *sandbox = NULL;
	struct bh_err ignored;

	if (store_get(link->host.store, STORE_SANDBOX, link->name, STORE_UNLOCKED, &sandbox,
		      &ignored) == 0 &&
	    named_state(sandbox) == NAMED_PAUSED)
		return bh_refuse_because(err, BH_REASON_PAUSED, EBUSY, "the sandbox was paused");
	return bh_err_result(err);
}

int named_await_exit(const struct named_link *link, const struct supervised *process,
		     Sandbox__V1__Exit **out, struct bh_err *err)
{
	Sandbox__V1__ProcessRef request = SANDBOX__V1__PROCESS_REF__INIT;
	const Sandbox__V1__Exit *exit;

	request.number = process->number;
	if (supervisor_call_sandbox(link->dir_fd, "Wait", &request, NULL, out, err) < 0)
		return explain_end(link, err);
	exit = *out;
	if (exit->paused)
		return bh_refuse_because(err, BH_REASON_PAUSED, EBUSY, "%s", exit->failure);
	if (exit->failure)
		return bh_refuse_as(err, BH_ERR_GUEST_FAILED, EIO, "%s", exit->failure);
	return (int)(exit->status & UINT8_MAX);
}

int named_wait(const struct named_link *link, const struct supervised *process, struct bh_err *err)
{
	bh_auto(bh_message_freep) Sandbox__V1__Exit *exit = NULL;

	return named_await_exit(link, process, &exit, err);
}

int named_await_suspension(const struct named_link *link, const struct supervised *process,
			   uint64_t *output_bytes, struct bh_err *err)
{
	Sandbox__V1__ProcessRef request = SANDBOX__V1__PROCESS_REF__INIT;
	bh_auto(bh_message_freep) Agent__OutputOffsets *output = NULL;

	request.number = process->number;
	if (supervisor_call_sandbox(link->dir_fd, "AwaitSuspension", &request, NULL, &output, err) <
	    0)
		return bh_err_result(err);
	*output_bytes = output->stdout_bytes;
	return 0;
}
