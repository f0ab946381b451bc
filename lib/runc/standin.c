#include "runc/standin.h"

#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/process.h"
#include "base/spawn.h"
#include "settings/programs.h"

#define SHOWN_ARGS_MAX 16
#define SHOWN_SIZE_MAX 4096

/* Whether the order of writes to two descriptors shows in one file, pipe, socket or terminal. */
static bool is_one_output(int a_fd, int b_fd)
{
	unsigned a_terminal, b_terminal;
	struct stat a, b;

	if (fstat(a_fd, &a) < 0 || fstat(b_fd, &b) < 0)
		return false;
	if (!S_ISCHR(a.st_mode) || !S_ISCHR(b.st_mode))
		return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
	return isatty(a_fd) && isatty(b_fd) && ioctl(a_fd, TIOCGDEV, &a_terminal) == 0 &&
	       ioctl(b_fd, TIOCGDEV, &b_terminal) == 0 && a_terminal == b_terminal;
}

int standin_spawn(const int stdio[static 3], const Oci__Process *process, struct standin *out,
		  struct bh_err *err)
{
	bh_auto(bh_fds_close) struct bh_fds link = { 0 };
	char *argv[1 + SHOWN_ARGS_MAX + 1] = { STANDIN_PROGRAM };
	bh_auto(bh_freep) char *path = NULL;
	int pidfd = -1;
	pid_t pid;

	for (size_t i = 0; i < bh_min(process->n_args, SHOWN_ARGS_MAX); i++)
		argv[1 + i] = strlen(process->args[i]) > SHOWN_SIZE_MAX ? "..." : process->args[i];
	if (programs_find(STANDIN_PROGRAM, &path, err) < 0)
		return bh_err_result(err);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link.fd) < 0)
		return bh_fail(err, errno, "make the stand-in's link");
	link.count = 2;
	pid = bh_spawn_program(
		&(struct bh_program){
			.path = path,
			.argv = argv,
			.fds = (int[]){ stdio[0], stdio[1], stdio[2], link.fd[1] },
			.fd_count = STANDIN_LINK_FD + 1,
			.namespaces = CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS,
			.new_session = true,
			/* A pid namespace's init loses signals that it neither blocks nor handles.
			 */
			.signals_blocked = true,
		},
		&pidfd, err);
	if (pid < 0)
		return bh_wrap(err, "start a stand-in in new namespaces");
	*out = (struct standin){ .pid = pid, .pidfd = pidfd, .link_fd = bh_take_fd(&link.fd[0]) };
	out->joined_output = !process->terminal && is_one_output(stdio[1], stdio[2]);
	return 0;
}

void standin_close(struct standin *standin)
{
	bh_closep(&standin->pidfd);
	bh_closep(&standin->link_fd);
}

void standin_abandon(struct standin *standin)
{
	if (standin->pidfd >= 0) {
		bh_process_signal(standin->pidfd, SIGKILL);
		bh_process_reap(standin->pidfd);
	}
	standin_close(standin);
}
