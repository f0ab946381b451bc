#include "base/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>

#include "base/fd.h"
#include "base/process.h"

#define NOT_RUN_STATUS 127

/* The child shares this with its parent until it execs. */
struct child {
	const struct bh_program *program;
	int code; /* the errno with which it failed */
};

/*
 * Makes fds the descriptors from 0 up. Each is first copied above that range, since one may stand
 * on the number that another is to get. The copies are left for the caller to close.
 */
static int renumber(const int *fds, size_t count)
{
	int copies[BH_FDS_MAX];

	if (count > bh_countof(copies))
		return -EINVAL;
	for (size_t i = 0; i < count; i++) {
		int fd = fds[i] == BH_FD_NULL ? open("/dev/null", O_RDWR | O_CLOEXEC) : fds[i];

		if (fd < 0 || (copies[i] = fcntl(fd, F_DUPFD_CLOEXEC, (int)count)) < 0)
			return -errno;
	}
	for (size_t i = 0; i < count; i++)
		if (dup2(copies[i], (int)i) < 0)
			return -errno;
	return 0;
}

int bh_install_fds(const int *fds, size_t count)
{
	return renumber(fds, count) ?: close_range(count, ~0U, 0) < 0 ? -errno : 0;
}

/* Returns only on failure, with -errno. Every signal is blocked on entry. */
static int exec_program(const struct bh_program *program)
{
	sigset_t mask;
	int result;

	if ((program->prepare && program->prepare(program->context) < 0) ||
	    (program->dies_with_thread && prctl(PR_SET_PDEATHSIG, SIGKILL) < 0) ||
	    (program->new_session && setsid() < 0))
		return -errno;
	result = bh_install_fds(program->fds, program->fd_count);
	if (result < 0)
		return result;
	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&mask);
	if (!program->signals_blocked)
		sigprocmask(SIG_SETMASK, &mask, NULL);
	execve(program->path, program->argv, program->envp ?: (char *[]){ NULL });
	return -errno;
}

static int run_child(void *argument)
{
	struct child *child = argument;

	child->code = -exec_program(child->program);
	return NOT_RUN_STATUS;
}

pid_t bh_spawn_program(const struct bh_program *program, int *pidfd, struct bh_err *err)
{
	struct child child = { .program = program };
	bh_auto(bh_closep) int child_fd = -1;
	pid_t pid = bh_spawn(program->namespaces, run_child, &child, &child_fd);

	if (pid < 0)
		return bh_fail(err, -pid, "make a process%s for %s",
			       program->namespaces ? " in new namespaces" : "", program->path);
	if (child.code) {
		bh_process_reap(child_fd);
		return bh_fail(err, child.code, "run %s", program->path);
	}
	*pidfd = bh_take_fd(&child_fd);
	return pid;
}

int bh_daemonize(int log_fd, const int *keep, size_t keep_count, struct bh_err *err)
{
	int result = renumber((int[]){ BH_FD_NULL, BH_FD_NULL, log_fd }, 3);

	if (result < 0)
		return bh_fail(err, -result, "redirect stdio");
	bh_close_others(keep, keep_count);
	if (chdir("/") < 0)
		return bh_fail(err, errno, "chdir /");
	setsid(); /* fails only for a group's leader, whose caller has set it apart already */
	bh_reset_signals();
	signal(SIGPIPE, SIG_IGN);
	bh_raise_descriptor_limit();
	return 0;
}
