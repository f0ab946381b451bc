#include "agent/envd/launch.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "agent/container/program.h"
#include "agent/container/terminal.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/spawn.h"
#include "oci/edit.h"

/* E2B's SDKs run every command with the first. An image that lacks it gets the second. */
#define ASKED_SHELL "/bin/bash"
#define STANDARD_SHELL "/bin/sh"

struct plan {
	const Oci__User *ids;
	char *folder;
	Oci__Process *lists; /* its args and env */
	struct bh_fds stdio;
	bool terminal;
};

static void plan_free(struct plan *plan)
{
	free(plan->folder);
	bh_message_free(plan->lists);
	bh_fds_close(&plan->stdio);
}

void launched_close(struct launched *launched)
{
	bh_closep(&launched->pidfd);
	bh_closep(&launched->input_fd);
	bh_closep(&launched->output_fds[0]);
	bh_closep(&launched->output_fds[1]);
}

static void set_variable(Oci__Process *lists, const char *name, const char *value)
{
	bh_auto(bh_freep) char *entry = bh_format("%s=%s", name, value);

	oci_put_variable(&lists->env, &lists->n_env, entry);
}

/* Our own environment has what the supervisor gives every command, such as a policy's variables. */
static void gather_environment(const struct request *request, Oci__Process *lists)
{
	const Store__Defaults *defaults = request->asked->defaults;
	const Envd__Command *command = request->asked->command;

	for (char **entry = environ; *entry; entry++)
		oci_put_variable(&lists->env, &lists->n_env, *entry);
	set_variable(lists, "HOME", request->account.home);
	set_variable(lists, "USER", request->account.name);
	set_variable(lists, "LOGNAME", request->account.name);
	for (size_t i = 0; defaults && i < defaults->n_env; i++)
		oci_put_variable(&lists->env, &lists->n_env, defaults->env[i]);
	for (size_t i = 0; i < command->n_envs; i++)
		set_variable(lists, command->envs[i]->key, command->envs[i]->value);
}

static const char *search_path(const Oci__Process *lists)
{
	for (size_t i = 0; i < lists->n_env; i++)
		if (bh_skip_prefix(lists->env[i], "PATH="))
			return bh_skip_prefix(lists->env[i], "PATH=");
	return NULL;
}

static int choose_folder(const struct request *request, char **out, struct bh_err *err)
{
	const Store__Defaults *defaults = request->asked->defaults;
	const char *asked = request->asked->command->cwd;
	const char *folder = asked && *asked ? asked : defaults ? defaults->working_dir : NULL;

	*out = account_resolve(&request->account, folder ?: "");
	if (files_check_folder(*out, err) == 0)
		return 0;
	if (folder)
		return bh_refuse(err, EINVAL, "cwd '%s' does not exist", *out);
	free(*out);
	*out = bh_strdup("/"); /* a user need have no home */
	return 0;
}

static int open_terminal(const Envd__Size *size, struct plan *plan, struct launched *out,
			 struct bh_err *err)
{
	int master_fd = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);

	out->output_fds[0] = master_fd;
	if (master_fd < 0 || unlockpt(master_fd) < 0 ||
	    (out->input_fd = fcntl(master_fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return bh_fail(err, errno, "open /dev/ptmx");
	for (; plan->stdio.count < 3; plan->stdio.count++) {
		int fd = ioctl(master_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);

		if (fd < 0)
			return bh_fail(err, errno, "open a terminal");
		plan->stdio.fd[plan->stdio.count] = fd;
	}
	return terminal_resize(master_fd, size->rows, size->cols, err);
}

/* Gives the program its next standard descriptor, as one end of a pipe. */
static int add_pipe(struct plan *plan, int *ours, struct bh_err *err)
{
	bool is_output = plan->stdio.count != STDIN_FILENO;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return bh_fail(err, errno, "make a pipe");
	plan->stdio.fd[plan->stdio.count++] = ends[is_output];
	*ours = ends[!is_output];
	bh_set_nonblocking(*ours, true);
	return 0;
}

static int open_pipes(bool with_input, struct plan *plan, struct launched *out, struct bh_err *err)
{
	if (add_pipe(plan, &out->input_fd, err) < 0)
		return bh_err_result(err);
	if (!with_input) {
		bh_closep(&out->input_fd);
		bh_closep(&plan->stdio.fd[STDIN_FILENO]); /* which makes it BH_FD_NULL */
	}
	return add_pipe(plan, &out->output_fds[0], err) ?: add_pipe(plan, &out->output_fds[1], err);
}

/*
 * Runs in the child, which shares our memory. The C library's functions for ids would change those
 * of our threads too. Owning its stdio lets a program open /dev/stdout.
 */
static int become_user(const void *context)
{
	const struct plan *plan = context;
	const Oci__User *ids = plan->ids;
	int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

	if ((fd >= 0 && write(fd, "0", 1) < 0) || setsid() < 0 || chdir(plan->folder) < 0 ||
	    (plan->terminal && ioctl(plan->stdio.fd[0], TIOCSCTTY, 0) < 0))
		return -1;
	for (size_t i = 0; i < plan->stdio.count; i++)
		if (plan->stdio.fd[i] >= 0 && fchown(plan->stdio.fd[i], ids->uid, -1) < 0)
			return -1;
	if (syscall(SYS_setgroups, ids->n_additional_gids, ids->additional_gids) < 0 ||
	    syscall(SYS_setresgid, ids->gid, ids->gid, ids->gid) < 0)
		return -1;
	return (int)syscall(SYS_setresuid, ids->uid, ids->uid, ids->uid);
}

static int spawn(const struct plan *plan, struct launched *out, struct bh_err *err)
{
	const Oci__Process *lists = plan->lists;
	bh_auto(bh_freep) char **argv = program_vector(lists->args, lists->n_args);
	bh_auto(bh_freep) char **envp = program_vector(lists->env, lists->n_env);
	bh_auto(bh_freep) char *found = NULL;

	if (!strchr(argv[0], '/') && program_find(argv[0], search_path(lists), &found, err) < 0)
		return bh_refuse(err, EINVAL, "%s", err->text);
	out->pid = bh_spawn_program(&(struct bh_program){ found ?: argv[0], argv, envp,
							  plan->stdio.fd, plan->stdio.count,
							  .prepare = become_user, .context = plan },
				    &out->pidfd, err);
	if (out->pid < 0 && err->kind != BH_ERR_EXHAUSTED)
		return bh_refuse(err, EINVAL, "%s", err->text);
	return bh_min(out->pid, 0);
}

int envd_launch(const struct request *request, struct launched *out, struct bh_err *err)
{
	const Envd__Request *asked = request->asked;
	const Envd__Command *command = asked->command;
	bh_auto(plan_free) struct plan plan = { .ids = request->account.ids,
						.lists = bh_message_new(&oci__process__descriptor),
						.terminal = asked->terminal != NULL };
	bool lacks_shell;

	if (!command || !command->cmd)
		return bh_refuse(err, EINVAL, "name the program to start");
	lacks_shell = bh_streq(command->cmd, ASKED_SHELL) && access(ASKED_SHELL, F_OK) < 0;
	bh_strings_add(&plan.lists->args, &plan.lists->n_args,
		       lacks_shell ? STANDARD_SHELL : command->cmd);
	for (size_t i = 0; i < command->n_args; i++)
		bh_strings_add(&plan.lists->args, &plan.lists->n_args, command->args[i]);
	gather_environment(request, plan.lists);
	if (choose_folder(request, &plan.folder, err) < 0 ||
	    (plan.terminal ? open_terminal(asked->terminal, &plan, out, err)
			   : open_pipes(asked->with_input, &plan, out, err)) < 0)
		return bh_err_result(err);
	return spawn(&plan, out, err);
}
