#include "base/process.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/file.h"

#define SPAWN_STACK_SIZE (8 * BH_KIB)
#define STAT_FIELD_START_TIME 22 /* proc(5) */

pid_t bh_clone(uint64_t flags, int *pidfd)
{
	pid_t pid = (pid_t)syscall(SYS_clone, flags | CLONE_PIDFD | SIGCHLD, NULL, pidfd, NULL, 0);

	return pid < 0 ? -errno : pid;
}

pid_t bh_spawn(uint64_t flags, int (*child)(void *argument), void *argument, int *pidfd)
{
	_Alignas(16) char stack[SPAWN_STACK_SIZE];
	sigset_t all, before;
	pid_t pid;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pid = clone(child, stack + sizeof(stack),
		    (int)flags | CLONE_VM | CLONE_VFORK | CLONE_PIDFD | SIGCHLD, argument, pidfd);
	if (pid < 0)
		pid = -errno;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return pid;
}

void bh_reset_signals(void)
{
	sigset_t none;

	for (int number = 1; number < NSIG; number++)
		signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

void bh_raise_descriptor_limit(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

bool bh_in_user_namespace(void)
{
	bh_auto(bh_buf_free) struct bh_buf map = { 0 };
	struct bh_err err;

	return bh_read_file(AT_FDCWD, "/proc/self/uid_map", BH_MIB, &map, &err) == 0 &&
	       !strstr(bh_buf_text(&map), " 4294967295\n");
}

int bh_process_open(pid_t pid)
{
	int pidfd = (int)syscall(SYS_pidfd_open, pid, 0);

	return pidfd < 0 ? -errno : pidfd;
}

int bh_process_signal(int pidfd, int signal)
{
	return syscall(SYS_pidfd_send_signal, pidfd, signal, NULL, 0) < 0 ? -errno : 0;
}

int bh_process_await(int pidfd, int timeout_ms)
{
	int events = bh_wait_fd(pidfd, POLLIN, timeout_ms);

	return events < 0 ? events : 0;
}

int bh_process_reap(int pidfd)
{
	siginfo_t info;

	if (TEMP_FAILURE_RETRY(waitid(P_PIDFD, pidfd, &info, WEXITED)) < 0)
		return -errno;
	return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

int bh_process_start_time(pid_t pid, uint64_t *start_ticks)
{
	bh_auto(bh_buf_free) struct bh_buf stat = { 0 };
	struct bh_err err;
	const char *field;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	if (bh_read_file(AT_FDCWD, path, 4 * BH_KIB, &stat, &err) < 0)
		return err.code == ENOENT ? -ESRCH : bh_err_result(&err);
	field = strrchr(bh_buf_text(&stat), ')'); /* the name, field 2, may hold anything */
	for (int i = 2; field && i < STAT_FIELD_START_TIME; i++)
		field = strchr(field + 1, ' ');
	if (!field)
		return -ESRCH;
	*start_ticks = strtoull(field, NULL, 10);
	return 0;
}

int bh_process_find(pid_t pid, uint64_t start_ticks)
{
	bh_auto(bh_closep) int pidfd = bh_process_open(pid);
	uint64_t actual_ticks = 0;
	int result;

	if (pidfd < 0) /* those two mean that the number is now a thread's */
		return pidfd == -EINVAL || pidfd == -ENOENT ? -ESRCH : pidfd;
	result = bh_process_start_time(pid, &actual_ticks);
	if (result < 0)
		return result;
	if (actual_ticks != start_ticks || bh_process_await(pidfd, 0) == 0)
		return -ESRCH;
	return bh_take_fd(&pidfd);
}
