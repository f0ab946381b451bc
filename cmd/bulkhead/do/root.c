/* The system that the command sees: the host's programs, and the folders that any system has. */
#include <limits.h>
#include <sys/stat.h>

#include "do/plan.h"

static const char *const program_dirs[] = { "/usr",   "/bin",	"/sbin",  "/lib",
					    "/lib32", "/lib64", "/libx32" };

/* With these, dpkg and apt know what the host has installed, and can add to it. */
static const char *const package_files[] = { "/etc/debconf.conf", "/var/lib/apt", "/var/lib/dpkg" };
static const char *const package_folders[] = { "/var/cache/apt", "/var/cache/debconf",
					       "/var/log/apt" };

/* Where /bin and its like are symlinks into /usr, they stay so. */
static void add_programs(struct do_plan *plan)
{
	for (size_t i = 0; i < bh_countof(program_dirs); i++) {
		char target[PATH_MAX] = "";

		if (readlink(program_dirs[i], target, sizeof(target) - 1) > 0)
			do_add_symlink(plan, program_dirs[i], target);
		else if (errno == EINVAL)
			do_add_host_files(plan, program_dirs[i]);
	}
}

static void add_package_database(struct do_plan *plan)
{
	if (access("/var/lib/dpkg/status", R_OK) < 0)
		return;
	for (size_t i = 0; i < bh_countof(package_files); i++)
		if (access(package_files[i], R_OK) == 0)
			do_add_host_files(plan, package_files[i]);
	do_mask_host_file(plan, "/var/lib/apt/lists/partial"); /* which only apt's user may read */
	for (size_t i = 0; i < bh_countof(package_folders); i++)
		do_add_folder(plan, package_folders[i], 0755);
}

static int prepare(struct do_plan *plan, struct bh_err *err)
{
	do_add_folder(plan, "/tmp", 01777);
	do_add_folder(plan, "/var/tmp", 01777);
	if (!plan->host_programs)
		return 0;
	add_programs(plan);
	add_package_database(plan);
	do_add_folder(plan, "/root", 0700);
	do_add_folder(plan, "/run", 0755);
	do_add_file(plan, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n",
		    0644, DO_FILE_IF_MISSING);
	return 0;
}

const struct do_step do_root_step = { .prepare = prepare };
