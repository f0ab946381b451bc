#include "base/namespace.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/thread.h"

#define OWN_NETWORK "/proc/thread-self/ns/net"

struct job {
	int (*work)(void *argument, struct bh_err *err);
	void *argument;
	struct bh_err *err;
	int result;
};

static void *run_job(void *argument)
{
	struct job *job = argument;

	if (unshare(CLONE_FS) < 0)
		job->result = bh_fail(job->err, errno, "unshare a thread's root");
	else
		job->result = job->work(job->argument, job->err);
	return NULL;
}

int namespace_run(int (*work)(void *argument, struct bh_err *err), void *argument,
		  struct bh_err *err)
{
	struct job job = { .work = work, .argument = argument, .err = err };
	pthread_t thread;

	if (bh_thread_start(&thread, run_job, &job, err) < 0)
		return bh_err_result(err);
	pthread_join(thread, NULL);
	return job.result;
}

static const char *kind_of(int type)
{
	switch (type) {
	case CLONE_NEWCGROUP:
		return "a cgroup";
	case CLONE_NEWIPC:
		return "an IPC";
	case CLONE_NEWNET:
		return "a network";
	case CLONE_NEWNS:
		return "a mount";
	case CLONE_NEWPID:
		return "a pid";
	case CLONE_NEWUSER:
		return "a user";
	case CLONE_NEWUTS:
		return "a UTS";
	default:
		return "a time";
	}
}

int namespace_open(const char *path, int type, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		return bh_fail(err, errno, "open the namespace %s", path);
	if (ioctl(fd, NS_GET_NSTYPE) != type)
		return bh_refuse(err, EINVAL, "%s is not %s namespace", path, kind_of(type));
	return bh_take_fd(&fd);
}

static int make_network(void *unused, struct bh_err *err)
{
	if (unshare(CLONE_NEWNET) < 0)
		return bh_fail(err, errno, "make a network namespace");
	return namespace_open(OWN_NETWORK, CLONE_NEWNET, err);
}

int namespace_open_network(const char *path, struct bh_err *err)
{
	return path ? namespace_open(path, CLONE_NEWNET, err)
		    : namespace_run(make_network, NULL, err);
}

static bool same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

bool namespace_is(int fd, const char *path)
{
	struct stat given, named;

	return fstat(fd, &given) == 0 && stat(path, &named) == 0 && same_file(&given, &named);
}

bool namespace_same(const char *a, const char *b)
{
	struct stat first, second;

	return stat(a, &first) == 0 && stat(b, &second) == 0 && same_file(&first, &second);
}

int namespace_enter(int fd, int type)
{
	const char *own_path = type == CLONE_NEWNET ? OWN_NETWORK : "/proc/thread-self/ns/uts";

	return namespace_is(fd, own_path) ? 0 : setns(fd, type);
}
