#include "runc/standin.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/process.h"

#define SHOWN_ARGS_MAX 16
#define SHOWN_SIZE_MAX 4096
#define HEADER_SIZE offsetof(struct standin_message, text)

int standin_send(int link_fd, enum standin_message_type type, uint32_t value, const char *text,
		 const struct bh_fds *fds)
{
	struct standin_message message = { .type = type, .value = value };
	ssize_t sent;

	snprintf(message.text, sizeof(message.text), "%s", text ?: "");
	sent = bh_send(link_fd, &message, HEADER_SIZE + strlen(message.text), fds, MSG_DONTWAIT);
	return sent < 0 ? (int)sent : 0;
}

bool standin_receive(int link_fd, struct standin_message *out, struct bh_fds *fds)
{
	ssize_t got;

	memset(out, 0, sizeof(*out));
	/* A peer that closes with mail unread gives one ECONNRESET, ahead of what it had sent. */
	do
		got = bh_receive(link_fd, out, sizeof(*out) - 1, fds, 0);
	while (got == -ECONNRESET);
	return got >= (ssize_t)HEADER_SIZE;
}

struct birth {
	int fds[STANDIN_LINK_FD + 1];
	char **argv;
};

/* In the child. It execs, so as to hold none of its parent's memory. */
static int become_standin(void *argument)
{
	struct birth *birth = argument;
	int *fds = birth->fds;
	sigset_t all;

	/* The first process of a pid namespace loses signals that it neither blocks nor handles. */
	bh_reset_signals();
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	setsid();

	for (size_t i = 0; i < bh_countof(birth->fds); i++)
		fds[i] = fcntl(fds[i], F_DUPFD, STANDIN_LINK_FD + 1);
	for (int i = 0; i <= STANDIN_LINK_FD; i++)
		if (dup2(fds[i], i) < 0)
			return STANDIN_FAILURE_STATUS;
	close_range(STANDIN_LINK_FD + 1, ~0U, 0);
	execve("/proc/self/exe", birth->argv, (char *[]){ NULL });
	return STANDIN_FAILURE_STATUS;
}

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
	char *argv[1 + SHOWN_ARGS_MAX + 1] = { STANDIN_NAME };
	int pidfd = -1;
	pid_t pid;

	for (size_t i = 0; i < bh_min(process->n_args, SHOWN_ARGS_MAX); i++)
		argv[1 + i] = strlen(process->args[i]) > SHOWN_SIZE_MAX ? "..." : process->args[i];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link.fd) < 0)
		return bh_fail(err, errno, "make the stand-in's link");
	link.count = 2;
	pid = bh_spawn(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS, become_standin,
		       &(struct birth){ { stdio[0], stdio[1], stdio[2], link.fd[1] }, argv },
		       &pidfd);
	if (pid < 0)
		return bh_fail(err, -pid, "start a stand-in in new namespaces");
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
