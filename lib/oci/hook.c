#include "oci/hook.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/spawn.h"

#define QUOTED_SIZE_MAX 700

/*
 * Makes a hook's stdio from files in memory. With pipes, a hook that ignores its input or leaves a
 * daemon would block us.
 */
static int make_stdio(const char *input, struct bh_fds *stdio, struct bh_err *err)
{
	for (; stdio->count < 3; stdio->count++) {
		stdio->fd[stdio->count] = memfd_create("hook", MFD_CLOEXEC);
		if (stdio->fd[stdio->count] < 0)
			return bh_fail(err, errno, "make its stdio");
	}
	if (pwrite(stdio->fd[STDIN_FILENO], input, strlen(input), 0) != (ssize_t)strlen(input))
		return bh_fail(err, errno, "write its input");
	return 0;
}

static char **null_terminated(char *const *strings, size_t count)
{
	return memcpy(bh_alloc(count + 1, sizeof(char *)), strings, count * sizeof(char *));
}

/* Starts a hook, and returns its pidfd. */
static int spawn(const Oci__Hook *hook, const struct bh_fds *stdio,
		 const struct oci_hook_place *place, struct bh_err *err)
{
	/* args includes argv[0], by which Docker's hook knows what to do. */
	bh_auto(bh_freep) char **argv = hook->n_args ? null_terminated(hook->args, hook->n_args)
						     : null_terminated(&hook->path, 1);
	bh_auto(bh_freep) char **envp =
		hook->n_env ? null_terminated(hook->env, hook->n_env) : NULL;
	const struct bh_program program = {
		.path = hook->path,
		.argv = argv,
		.envp = envp ?: environ,
		.fds = stdio->fd,
		.fd_count = stdio->count,
		.prepare = place ? place->enter : NULL,
		.context = place ? place->context : NULL,
	};
	int pidfd = -1;

	if (bh_spawn_program(&program, &pidfd, err) < 0) /* in runc's words */
		return bh_fail(err, err->code, "fork/exec %s", hook->path);
	return pidfd;
}

static int await_hook(const Oci__Hook *hook, int pidfd, int cancel_fd, struct bh_err *err)
{
	int timeout_ms =
		hook->timeout > 0 ? bh_min(hook->timeout, INT_MAX / 1000) * 1000 : BH_FOREVER;
	struct pollfd watched[] = { { pidfd, POLLIN }, { cancel_fd, POLLIN } };

	TEMP_FAILURE_RETRY(poll(watched, bh_countof(watched), timeout_ms));
	if (watched[0].revents)
		return 0;
	if (watched[1].revents)
		return bh_refuse(err, ECANCELED, "the hook was killed, since its container was");
	return bh_refuse(err, EIO, "hook ran past specified timeout of %d.0s", hook->timeout);
}

int oci_hook_run(const Oci__Hook *hook, const char *input, const struct oci_hook_place *place,
		 struct bh_err *err)
{
	char out[QUOTED_SIZE_MAX + 1] = "", errors[QUOTED_SIZE_MAX + 1] = "";
	bh_auto(bh_fds_close) struct bh_fds stdio = { 0 };
	bh_auto(bh_closep) int pidfd = -1;
	int status;

	if (make_stdio(input, &stdio, err) < 0)
		return bh_err_result(err);
	pidfd = spawn(hook, &stdio, place, err);
	if (pidfd < 0)
		return pidfd;
	if (await_hook(hook, pidfd, place ? place->cancel_fd : -1, err) < 0) {
		bh_process_signal(pidfd, SIGKILL);
		bh_process_reap(pidfd);
		return bh_err_result(err);
	}
	status = bh_process_reap(pidfd);
	if (status == 0)
		return 0;
	if (pread(stdio.fd[STDOUT_FILENO], out, QUOTED_SIZE_MAX, 0) < 0 ||
	    pread(stdio.fd[STDERR_FILENO], errors, QUOTED_SIZE_MAX, 0) < 0)
		return bh_fail(err, errno, "exit status %d, and reading its output", status);
	return bh_refuse(err, EIO, "exit status %d, stdout: %s, stderr: %s", status, out, errors);
}

int oci_hooks_run(const char *name, Oci__Hook *const *hooks, size_t count, const char *input,
		  const struct oci_hook_place *place, struct bh_err *err)
{
	for (size_t i = 0; i < count; i++)
		if (oci_hook_run(hooks[i], input, place, err) < 0)
			return bh_wrap(err, "error running %s hook #%zu", name, i);
	return 0;
}
