#include "sandbox/namespace.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "base/alloc.h"
#include "base/thread.h"
#include "oci/spec.h"

#define OWN_NETWORK "/proc/thread-self/ns/net"

struct errand {
	int (*work)(void *argument, struct bh_err *err);
	void *argument;
	struct bh_err *err;
	int result;
};

static void *run_errand(void *argument)
{
	struct errand *errand = argument;

	if (unshare(CLONE_FS) < 0)
		errand->result = bh_fail(errand->err, errno, "unshare a thread's root");
	else
		errand->result = errand->work(errand->argument, errand->err);
	return NULL;
}

int namespace_run(int (*work)(void *argument, struct bh_err *err), void *argument,
		  struct bh_err *err)
{
	struct errand errand = { .work = work, .argument = argument, .err = err };
	pthread_t thread;

	if (bh_thread_start(&thread, run_errand, &errand, err) < 0)
		return bh_err_result(err);
	pthread_join(thread, NULL);
	return errand.result;
}

static int open_namespace(const char *path, int type, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		return bh_fail(err, errno, "open the namespace %s", path);
	if (ioctl(fd, NS_GET_NSTYPE) != type)
		return bh_refuse(err, EINVAL, "%s is not a %s namespace", path,
				 type == CLONE_NEWNET ? "network" : "UTS");
	return bh_take_fd(&fd);
}

static int make_network(void *unused, struct bh_err *err)
{
	if (unshare(CLONE_NEWNET) < 0)
		return bh_fail(err, errno, "make a network namespace");
	return open_namespace(OWN_NETWORK, CLONE_NEWNET, err);
}

int namespace_open_network(const char *path, struct bh_err *err)
{
	return path ? open_namespace(path, CLONE_NEWNET, err)
		    : namespace_run(make_network, NULL, err);
}

static bool same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

int namespace_enter(int fd, int type)
{
	const char *own_path = type == CLONE_NEWNET ? OWN_NETWORK : "/proc/thread-self/ns/uts";
	struct stat own, wanted;

	if (stat(own_path, &own) == 0 && fstat(fd, &wanted) == 0 && same_file(&own, &wanted))
		return 0;
	return setns(fd, type);
}

bool namespace_same(const char *a, const char *b)
{
	struct stat first, second;

	return stat(a, &first) == 0 && stat(b, &second) == 0 && same_file(&first, &second);
}

struct names {
	const Oci__Spec *spec;
	int pidfd;
	struct utsname joined;
};

/* The path of the UTS namespace from which the container takes its names, or NULL. */
static const char *source_of_names(const Oci__Spec *spec)
{
	const Oci__Namespace *uts = oci_find_namespace(spec, "uts");

	return uts && !spec->hostname ? uts->path : NULL;
}

static int read_names(void *argument, struct bh_err *err)
{
	struct names *names = argument;
	const char *path = source_of_names(names->spec);
	bh_auto(bh_closep) int fd = open_namespace(path, CLONE_NEWUTS, err);

	if (fd < 0)
		return fd;
	if (namespace_enter(fd, CLONE_NEWUTS) < 0 || uname(&names->joined) < 0)
		return bh_fail(err, errno, "enter the namespace %s", path);
	return 0;
}

int namespace_inherit_names(Oci__Spec *spec, struct bh_err *err)
{
	struct names names = { .spec = spec };

	if (!source_of_names(spec))
		return 0;
	if (namespace_run(read_names, &names, err) < 0)
		return bh_err_result(err);
	spec->hostname = bh_strdup(names.joined.nodename);
	spec->domainname = spec->domainname ?: bh_strdup(names.joined.domainname);
	return 0;
}

static int write_names(void *argument, struct bh_err *err)
{
	struct names *names = argument;
	const char *host = names->spec->hostname, *domain = names->spec->domainname;

	if (source_of_names(names->spec)) {
		if (read_names(names, err) < 0)
			return bh_err_result(err);
		host = names->joined.nodename;
		domain = domain ?: names->joined.domainname;
	}
	if (setns(names->pidfd, CLONE_NEWUTS) < 0 ||
	    (host && sethostname(host, strlen(host)) < 0) ||
	    (domain && setdomainname(domain, strlen(domain)) < 0))
		return bh_fail(err, errno, "set the host name of the container's pid");
	return 0;
}

int namespace_set_names(int pidfd, const Oci__Spec *spec, struct bh_err *err)
{
	if (!spec->hostname && !spec->domainname && !source_of_names(spec))
		return 0;
	return namespace_run(write_names, &(struct names){ spec, pidfd }, err);
}
