#include "agent/container/launch.h"

#include <linux/filter.h>
#include <linux/keyctl.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "agent/checkpoint/restore.h"
#include "agent/container/attributes.h"
#include "agent/container/builtin.h"
#include "agent/container/credentials.h"
#include "agent/container/monitor.h"
#include "agent/container/namespaces.h"
#include "agent/container/program.h"
#include "agent/container/sysctl.h"
#include "agent/container/terminal.h"
#include "agent/container/user.h"
#include "agent/cpus.h"
#include "agent/mounts/mount.h"
#include "agent/mounts/rootfs.h"
#include "agent/mounts/submounts.h"
#include "agent/net/claims.h"
#include "agent/share/change_feed.h"
#include "base/fd.h"
#include "base/process.h"
#include "oci/hook.h"

#define KEY_PERMISSIONS \
	0x3f1b0000 /* all to its possessor; view, read, search and link to its owner */

static int report(const struct launch *launch, int kind, pid_t pid, int fd, struct bh_err *err)
{
	struct launch_report message = { .kind = kind, .pid = pid };
	struct bh_fds fds = { .count = fd >= 0, .fd = { fd } };
	ssize_t sent;

	if (kind == LAUNCH_FAILED)
		message.err = *err;
	sent = bh_send(launch->control_fd, &message, sizeof(message), &fds, 0);
	return sent < 0 ? bh_fail(err, (int)-sent, "report to the guest agent") : 0;
}

static int await_go_ahead(const struct launch *launch, struct bh_err *err)
{
	char byte;

	if (bh_read_some(launch->control_fd, &byte, 1) != 1)
		return bh_refuse(err, EPIPE, "the guest agent has given up on this process");
	return 0;
}

static void exit_on_signal(int number)
{
	_exit(128 + number);
}

/* Drops what the new process inherited from the agent: descriptors, signal state and umask. */
static int detach(const struct launch *launch, struct bh_err *err)
{
	static const int fatal_signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM };
	int keep[LAUNCH_NAMESPACES_MAX + 1] = { launch->control_fd };
	bool restores = launch->is_init && launch->container->restore;

	if (launch->door_fd >= 0 && !restores && claims_install(launch->door_fd, err) < 0)
		return bh_err_result(err);
	for (int i = 0; i < 3; i++)
		if (launch->stdio_fds[i] >= 0 && dup2(launch->stdio_fds[i], i) < 0)
			return bh_fail(err, errno, "set up stdio");
	for (size_t i = 0; i < launch->joined_count; i++)
		keep[i + 1] = launch->joined[i].pidfd;
	bh_close_others(keep, launch->joined_count + 1);
	bh_reset_signals();
	/* The first process of a pid namespace would ignore them while it waits to be started. */
	for (size_t i = 0; i < bh_countof(fatal_signals); i++)
		signal(fatal_signals[i], exit_on_signal);
	umask(0);
	if (!launch->is_init || launch->container->restore || launch->process->scheduler)
		cpus_use_all();
	return 0;
}

/*
 * Forks into a new pid namespace, the only way to get one that our user namespace owns. The parent
 * exits.
 */
static int fork_into_pid_namespace(const struct launch *launch, struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = -1;
	pid_t pid = bh_clone(CLONE_NEWPID | CLONE_PARENT, &pidfd);

	if (pid < 0)
		return bh_fail(err, -pid, "create a pid namespace");
	if (pid > 0)
		_exit(report(launch, LAUNCH_FORKED, pid, pidfd, err) < 0);
	return await_go_ahead(launch, err);
}

static int open_terminal(const struct launch *launch, struct bh_err *err)
{
	bh_auto(bh_closep) int master_fd = -1;

	if (setsid() < 0)
		return bh_fail(err, errno, "setsid");
	if (!launch->process->terminal)
		return 0;
	master_fd = terminal_open(launch->process,
				  launch->options && launch->options->bare_newlines, err);
	if (master_fd < 0 || (launch->is_init && terminal_bind_console(err) < 0))
		return bh_err_result(err);
	return report(launch, LAUNCH_TERMINAL, 0, master_fd, err);
}

static int build_container(const struct launch *launch, struct bh_err *err)
{
	const Oci__Spec *spec = launch->container->spec;
	bh_auto(rootfs_freep) struct rootfs *rootfs = NULL;

	if (submounts_locate(launch->container, err) < 0 ||
	    rootfs_gather(launch->container, namespaces_has_user(launch), &rootfs, err) < 0 ||
	    namespaces_enter(launch, err) < 0)
		return bh_err_result(err);
	if (namespaces_pid_is_late(launch) && fork_into_pid_namespace(launch, err) < 0)
		return bh_err_result(err);
	if (namespaces_configure(launch, err) < 0 || sysctl_apply(spec, SYSCTL_GUEST, err) < 0 ||
	    namespaces_become_root(launch, err) < 0 || sysctl_apply(spec, SYSCTL_IPC, err) < 0 ||
	    rootfs_enter(rootfs, err) < 0 || open_terminal(launch, err) < 0)
		return bh_err_result(err);
	return rootfs_seal(rootfs, err);
}

static int join_container(const struct launch *launch, struct bh_err *err)
{
	if (namespaces_enter(launch, err) < 0 || namespaces_become_root(launch, err) < 0)
		return bh_err_result(err);
	return open_terminal(launch, err);
}

static int join_keyring(const struct launch *launch, struct bh_err *err)
{
	char name[32];
	long keyring;

	if (launch->container->no_new_keyring)
		return 0;
	snprintf(name, sizeof(name), "_ses.%u", launch->container->container);
	keyring = syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, name);
	if (keyring < 0)
		return errno == ENOSYS ? 0 : bh_fail(err, errno, "join the session keyring");
	if (launch->is_init && syscall(SYS_keyctl, KEYCTL_SETPERM, keyring, KEY_PERMISSIONS) < 0)
		return bh_fail(err, errno, "make the session keyring searchable");
	return 0;
}

static Agent__Builtin builtin_of(const struct launch *launch)
{
	return launch->options ? launch->options->builtin : AGENT__BUILTIN__NONE;
}

/* The spec is this process's own copy. Owning its stdio lets a process open that again. */
static int look_up_user(const struct launch *launch, struct bh_err *err)
{
	const Oci__Process *process = launch->process;

	if (!launch->options || !launch->options->user)
		return 0;
	if (user_look_up("/etc", launch->options->user, process->user, err) < 0)
		return bh_err_result(err);
	if (process->user->uid != 0 && !builtin_of(launch) && process->capabilities)
		process->capabilities->n_effective = process->capabilities->n_permitted = 0;
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fchown(fd, process->user->uid, -1) < 0)
			return bh_fail(err, errno, "give stdio to the user");
	return 0;
}

/* Root may be able to enter a directory that the user cannot, and the other way round. */
static int become_user(const struct launch *launch, struct bh_err *err)
{
	const Oci__Process *process = launch->process;
	bool entered = chdir(process->cwd) == 0;

	if (join_keyring(launch, err) < 0 || program_set_environment(process, err) < 0 ||
	    attributes_restrict(process, err) < 0 || credentials_apply(process, err) < 0)
		return bh_err_result(err);
	if (!entered && chdir(process->cwd) < 0)
		return bh_fail(err, errno, "chdir to cwd (\"%s\") set in config.json failed",
			       process->cwd);
	return program_check_cwd(err);
}

/*
 * Loads the seccomp filter. It is the last step before execve, so a profile need allow nothing for
 * our sake.
 */
static int load_seccomp(const struct launch *launch, struct bh_err *err)
{
	const Agent__Seccomp *seccomp = launch->container->seccomp;
	struct sock_fprog program;

	if (!seccomp || seccomp->program.len == 0)
		return 0;
	program.len = seccomp->program.len / sizeof(struct sock_filter);
	program.filter = (struct sock_filter *)seccomp->program.data;
	if (credentials_allow_seccomp(launch->process, err) < 0)
		return bh_err_result(err);
	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, seccomp->flags, &program) < 0)
		return bh_fail(err, errno, "load the seccomp filter");
	return 0;
}

/*
 * A root on the disk gives no way to reach the share later. So this opens the folder that holds the
 * container's volumes, as a mount of its own, from which ".." leads nowhere.
 */
static int open_volumes(const struct launch *launch, int *fd, struct bh_err *err)
{
	if (!launch->is_init || !launch->container->root_on_disk)
		return 0;
	*fd = mount_clone_shared(launch->container->root_share_path, err);
	return bh_min(*fd, 0);
}

static int await_start(const struct launch *launch, int volumes_fd, struct bh_err *err)
{
	const Oci__Hooks *hooks = launch->container->spec->hooks;

	if (await_go_ahead(launch, err) < 0 || files_catch_up_inside(volumes_fd, err) < 0)
		return bh_err_result(err);
	cpus_use_all();
	return oci_hooks_run("startContainer", hooks->start_container, hooks->n_start_container,
			     launch->container->hook_state, NULL, err);
}

static int prepare(const struct launch *launch, char **path, struct bh_err *err)
{
	const Oci__Spec *spec = launch->container->spec;
	bh_auto(bh_closep) int volumes_fd = -1;

	if (detach(launch, err) < 0 || files_catch_up(err) < 0 ||
	    open_volumes(launch, &volumes_fd, err) < 0 ||
	    attributes_grant(launch->process, spec->linux_, launch->is_init, err) < 0)
		return bh_err_result(err);
	if ((launch->is_init ? build_container : join_container)(launch, err) < 0 ||
	    look_up_user(launch, err) < 0 || become_user(launch, err) < 0)
		return launch->is_init ? bh_wrap(err, "error during container init")
				       : bh_err_result(err);
	if ((!builtin_of(launch) &&
	     program_find(launch->process->args[0], getenv("PATH"), path, err) < 0) ||
	    report(launch, LAUNCH_READY, 0, -1, err) < 0)
		return bh_err_result(err);
	if (launch->is_init && await_start(launch, volumes_fd, err) < 0)
		return bh_err_result(err);
	return launch->options && launch->options->suspendable ? monitor_fork(err) : 0;
}

/*
 * Prepares the process and execs it. As under runc, a failure of execve itself goes to its stderr.
 */
static _Noreturn void run(const struct launch *launch)
{
	char **arguments = program_vector(launch->process->args, launch->process->n_args);
	char *path = NULL;
	struct bh_err err;

	if (prepare(launch, &path, &err) < 0 || load_seccomp(launch, &err) < 0) {
		bh_blame_caller(&err); /* each step does what the container's configuration asks */
		report(launch, LAUNCH_FAILED, 0, -1, &err);
		_exit(EXIT_FAILURE);
	}
	if (!path)
		_exit(builtin_run(builtin_of(launch), launch->process, launch->control_fd));
	execv(path, arguments);
	bh_err_set(&err, errno, true, "exec %s", path);
	dprintf(STDERR_FILENO, "%s\n", err.text);
	_exit(!launch->container->as_a_shell ? EXIT_FAILURE : err.code == ENOENT ? 127 : 126);
}

/*
 * Restores a container from its image. The restored process becomes the agent's child when we exit.
 */
static int restore(const struct launch *launch, struct bh_err *err)
{
	bh_auto(bh_closep) int master_fd = -1, pidfd = -1;
	pid_t pid;

	if (detach(launch, err) < 0 || report(launch, LAUNCH_READY, 0, -1, err) < 0 ||
	    await_go_ahead(launch, err) < 0)
		return bh_err_result(err);
	if (files_catch_up(err) < 0 || submounts_locate(launch->container, err) < 0)
		return bh_err_result(err);
	pid = restore_container(launch->container, &master_fd, err);
	if (pid < 0 || (master_fd >= 0 && report(launch, LAUNCH_TERMINAL, 0, master_fd, err) < 0))
		return bh_err_result(err);
	pidfd = pidfd_open(pid, 0);
	if (pidfd < 0)
		return bh_fail(err, errno, "find the restored process");
	return report(launch, LAUNCH_FORKED, pid, pidfd, err) < 0 ? bh_err_result(err)
								  : await_go_ahead(launch, err);
}

static _Noreturn void run_restore(const struct launch *launch)
{
	struct bh_err err;

	if (restore(launch, &err) == 0)
		_exit(EXIT_SUCCESS);
	report(launch, LAUNCH_FAILED, 0, -1, &err);
	for (;;) /* the guest may end with us, so the host kills us once it has criu's log */
		pause();
}

/* CLONE_INTO_CGROUP avoids the RCU grace period that a later move would wait for. */
pid_t launch_start(const struct launch *launch, int *pidfd, struct bh_err *err)
{
	struct clone_args arguments = {
		.flags = CLONE_PIDFD | CLONE_INTO_CGROUP,
		.pidfd = (uintptr_t)pidfd,
		.exit_signal = SIGCHLD,
		.cgroup = launch->cgroup_fd,
	};
	pid_t pid;

	if (!namespaces_pid_is_late(launch))
		arguments.flags |= launch->new_namespaces & CLONE_NEWPID;
	if (namespaces_lend_pid(launch, err) < 0)
		return bh_err_result(err);
	pid = (pid_t)syscall(SYS_clone3, &arguments, sizeof(arguments));
	if (pid == 0 && launch->is_init && launch->container->restore)
		run_restore(launch);
	if (pid == 0)
		run(launch);
	if (pid < 0)
		pid = bh_fail(err, errno, "create a process");
	namespaces_reclaim_pid(launch);
	return pid;
}
