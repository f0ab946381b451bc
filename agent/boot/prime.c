/* Work that every guest needs, done before it becomes a template so that no clone has to. */
#include "agent/boot/prime.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "agent/container/device_filter.h"
#include "agent/container/group.h"

#define EMPTY_GROUP GUEST_CGROUP_ROOT "/primed"
#define FIRST_GROUP GROUP_PARENT "/1" /* the host numbers containers from 1 */

/*
 * Makes an empty cgroup with a cpuset, a memory controller and a device filter, which is never
 * removed. The kernel rewrites its own code when the first of each appears, and again when the last
 * one goes. In a clone, that would copy 50 pages of the template, and split the huge pages that
 * hold the code.
 */
static int patch_kernel(struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1;

	if (mkdir(EMPTY_GROUP, 0755) == 0)
		fd = open(EMPTY_GROUP, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return bh_fail(err, errno, "create %s", EMPTY_GROUP);
	return device_filter_attach(fd, NULL, err);
}

static int prime(struct bh_err *err)
{
	if (patch_kernel(err) < 0)
		return bh_err_result(err);
	return mkdir(FIRST_GROUP, 0755) < 0 ? bh_fail(err, errno, "create %s", FIRST_GROUP) : 0;
}

const struct agent_service prime_service = { .boot = prime };
