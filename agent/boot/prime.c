/* Work that every guest needs, done before it becomes a template so that no clone has to. */
#include "agent/boot/prime.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "agent/container/device_filter.h"
#include "agent/container/group.h"
#include "agent/cpus.h"

#define EMPTY_GROUP GUEST_CGROUP_ROOT "/primed"
#define FIRST_GROUP GROUP_PARENT "/1"	/* the host numbers containers from 1 */
#define BOOT_LITTER_BYTES (48 * BH_MIB) /* more than a boot uses and frees again */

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

/*
 * Clears the free memory that the boot has used, which the kernel hands out first. A template
 * leaves zeroes out, so a clone gets huge pages there instead of a copy of each small one.
 */
static void clear_boot_litter(void)
{
	struct sysinfo system;
	size_t size = sysinfo(&system) < 0 ? 0 : bh_min(system.freeram / 2, BOOT_LITTER_BYTES);
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	if (pages != MAP_FAILED)
		munmap(pages, size);
}

static int prime(struct bh_err *err)
{
	cpus_use_one();
	clear_boot_litter();
	if (patch_kernel(err) < 0)
		return bh_err_result(err);
	return mkdir(FIRST_GROUP, 0755) < 0 ? bh_fail(err, errno, "create %s", FIRST_GROUP) : 0;
}

const struct agent_service prime_service = { .boot = prime };
