#include "agent/container/namespaces.h"

#include <grp.h>
#include <inttypes.h>
#include <sys/pidfd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "oci/id_map.h"
#include "oci/names.h"

/* Returns a pidfd through which the process joins a namespace of this type, or -1. */
static int joined_pidfd(const struct launch *launch, int type)
{
	for (size_t i = 0; i < launch->joined_count; i++)
		if (launch->joined[i].type & type)
			return launch->joined[i].pidfd;
	return -1;
}

bool namespaces_has_user(const struct launch *launch)
{
	return (launch->new_namespaces & CLONE_NEWUSER) || joined_pidfd(launch, CLONE_NEWUSER) >= 0;
}

bool namespaces_pid_is_late(const struct launch *launch)
{
	return (launch->new_namespaces & CLONE_NEWPID) && namespaces_has_user(launch);
}

int namespaces_lend_pid(const struct launch *launch, struct bh_err *err)
{
	int pidfd = joined_pidfd(launch, CLONE_NEWPID);

	if (pidfd >= 0 && setns(pidfd, CLONE_NEWPID) < 0)
		return bh_fail(err, errno, "join the pid namespace");
	return 0;
}

void namespaces_reclaim_pid(const struct launch *launch)
{
	static int own_pidfd = -1;

	if (joined_pidfd(launch, CLONE_NEWPID) < 0)
		return;
	if (own_pidfd < 0)
		own_pidfd = pidfd_open(getpid(), 0);
	if (setns(own_pidfd, CLONE_NEWPID) < 0)
		abort(); /* every later child would start in a container */
}

static int enter_new_user(const Oci__Linux *config, struct bh_err *err)
{
	bh_auto(bh_closep) int fd =
		oci_user_namespace_new(OCI_UID_MAP(config), OCI_GID_MAP(config), err);

	if (fd < 0)
		return bh_err_result(err);
	return setns(fd, CLONE_NEWUSER) < 0 ? bh_fail(err, errno, "enter the user namespace") : 0;
}

/* The user namespace comes after those that are joined, and before those that it is to own. */
int namespaces_enter(const struct launch *launch, struct bh_err *err)
{
	int user_pidfd = joined_pidfd(launch, CLONE_NEWUSER);
	int fresh = launch->new_namespaces & ~(CLONE_NEWUSER | CLONE_NEWPID);

	for (size_t i = 0; i < launch->joined_count; i++) {
		int types = launch->joined[i].type & ~(CLONE_NEWUSER | CLONE_NEWPID);

		if (types && setns(launch->joined[i].pidfd, types) < 0)
			return bh_fail(err, errno, "join a container's namespaces");
	}
	if (user_pidfd >= 0 && setns(user_pidfd, CLONE_NEWUSER) < 0)
		return bh_fail(err, errno, "join the user namespace");
	if ((launch->new_namespaces & CLONE_NEWUSER) &&
	    enter_new_user(launch->container->spec->linux_, err) < 0)
		return bh_err_result(err);
	if (fresh & ~CLONE_NEWTIME && unshare(fresh & ~CLONE_NEWTIME) < 0)
		return bh_fail(err, errno, "create namespaces");
	return 0;
}

/*
 * Makes a time namespace, sets its offsets, which is possible only while it is empty, and enters
 * it.
 */
static int enter_new_time(const Oci__Linux *config, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1;

	if (unshare(CLONE_NEWTIME) < 0)
		return bh_fail(err, errno, "create a time namespace");
	for (size_t i = 0; i < config->n_time_offsets; i++) {
		const Oci__TimeOffsetEntry *offset = config->time_offsets[i];
		bh_auto(bh_freep) char *line =
			bh_format("%s %" PRId64 " %u", offset->key, offset->value->secs,
				  offset->value->nanosecs);

		if (bh_write_setting(AT_FDCWD, "/proc/self/timens_offsets", line, err) < 0)
			return bh_wrap(err, "offset the %s clock", offset->key);
	}
	fd = open("/proc/self/ns/time_for_children", O_RDONLY | O_CLOEXEC);
	if (fd < 0 || setns(fd, CLONE_NEWTIME) < 0)
		return bh_fail(err, errno, "enter the time namespace");
	return 0;
}

int namespaces_configure(const struct launch *launch, struct bh_err *err)
{
	const Oci__Spec *spec = launch->container->spec;
	const char *host = spec->hostname, *domain = spec->domainname;

	if (host && *host && sethostname(host, strlen(host)) < 0)
		return bh_fail(err, errno, "sethostname");
	if (domain && *domain && setdomainname(domain, strlen(domain)) < 0)
		return bh_fail(err, errno, "setdomainname");
	return launch->new_namespaces & CLONE_NEWTIME ? enter_new_time(spec->linux_, err) : 0;
}

int namespaces_become_root(const struct launch *launch, struct bh_err *err)
{
	if (namespaces_has_user(launch) && (setresgid(0, 0, 0) < 0 || setresuid(0, 0, 0) < 0))
		return bh_fail(err, errno, "become root in the user namespace");
	return 0;
}
