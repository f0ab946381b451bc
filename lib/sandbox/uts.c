#include "sandbox/uts.h"

#include <sched.h>
#include <sys/utsname.h>

#include "base/alloc.h"
#include "base/namespace.h"
#include "oci/spec.h"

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
	bh_auto(bh_closep) int fd = namespace_open(path, CLONE_NEWUTS, err);

	if (fd < 0)
		return fd;
	if (namespace_enter(fd, CLONE_NEWUTS) < 0 || uname(&names->joined) < 0)
		return bh_fail(err, errno, "enter the namespace %s", path);
	return 0;
}

int uts_inherit_names(Oci__Spec *spec, struct bh_err *err)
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

int uts_set_names(int pidfd, const Oci__Spec *spec, struct bh_err *err)
{
	if (!spec->hostname && !spec->domainname && !source_of_names(spec))
		return 0;
	return namespace_run(write_names, &(struct names){ spec, pidfd }, err);
}
