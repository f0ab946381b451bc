#include "agent/container/monitor.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/fd.h"

static bool is_pending(int signal)
{
	sigset_t pending;

	return sigpending(&pending) == 0 && sigismember(&pending, signal);
}

static void follow_program(pid_t program)
{
	int status;

	if (waitpid(program, &status, WNOHANG | WUNTRACED) <= 0)
		return;
	if (!WIFSTOPPED(status))
		_exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
	if (!is_pending(SIGCONT)) /* or both of us were stopped, and that is over */
		raise(SIGSTOP);
}

static _Noreturn void monitor(pid_t program, const sigset_t *all)
{
	bh_close_others(NULL, 0);
	prctl(PR_SET_NAME, "monitor");
	for (;;) {
		int signal = sigwaitinfo(all, NULL);

		if (signal == SIGCHLD)
			follow_program(program);
		else if (signal > 0)
			kill(program, signal);
	}
}

int monitor_fork(struct bh_err *err)
{
	sigset_t all, before;
	pid_t program;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &before);
	program = fork();
	if (program > 0)
		monitor(program, &all);
	if (program < 0 || setpgid(0, 0) < 0 || tcsetpgrp(STDIN_FILENO, getpid()) < 0)
		return bh_fail(err, errno, "run the program as its terminal's foreground job");
	sigprocmask(SIG_SETMASK, &before, NULL);
	return 0;
}
