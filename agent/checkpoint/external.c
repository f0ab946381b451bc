#include "agent/checkpoint/external.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include "agent/mounts/dev.h"
#include "agent/mounts/mount.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/message.h"
#include "base/path.h"

/*
 * The keys of external resources, and also their paths in a restore. A bind's key is its
 * destination.
 */
#define MASK "/run/criu-mask"
#define SYSFS "/run/criu-sysfs"
#define POD_PIDS "pod-pids"

static void add(struct criu_run *run, char *text)
{
	Criu__Options *options = run->options;

	options->external = bh_realloc(options->external, options->n_external + 1, sizeof(char *));
	options->external[options->n_external++] = text;
}

static void add_mount(struct criu_run *run, const char *key, const char *value)
{
	add(run, bh_format("mnt[%s]:%s", key, value));
}

/* Declares a device's bind as external. criu skips a path that is not a mount point. */
static void name_device(const char *path, const char *source_path, void *run)
{
	add_mount(run, path, source_path);
}

static void supply_device(const char *path, const char *source_path, void *run)
{
	add_mount(run, source_path, source_path);
}

static bool is_mask(int root_fd, const char *path)
{
	bh_auto(bh_closep) int fd = bh_open_in_root(root_fd, path, O_PATH | O_DIRECTORY);
	struct statfs status;

	return fd >= 0 && fstatfs(fd, &status) == 0 && status.f_type == TMPFS_MAGIC &&
	       (status.f_flags & ST_RDONLY) && status.f_files - status.f_ffree == 1;
}

/*
 * Declares the masked folders as external. Otherwise criu would run tar and gzip for each, at every
 * restore.
 */
static void name_masks(struct criu_run *run, const struct agent_container *container)
{
	bh_auto(bh_freep) char *root = bh_format("/proc/%d/root", container->init->child.pid);
	bh_auto(bh_closep) int root_fd = open(root, O_PATH | O_CLOEXEC);
	const Oci__Linux *config = container->request->spec->linux_;

	for (size_t i = 0; i < config->n_masked_paths; i++)
		if (is_mask(root_fd, config->masked_paths[i]))
			add_mount(run, config->masked_paths[i], MASK);
}

static void name_mounts(struct criu_run *run, const struct agent_container *container)
{
	const Agent__CreateRequest *request = container->request;

	for (size_t i = 0; i < request->n_mounts; i++) {
		const Oci__Mount *mount = request->mounts[i]->spec;

		if (mount_is_bind(mount))
			add_mount(run, mount->destination, mount->destination);
		else if (container->has_user_namespace && bh_streq(mount->type, "sysfs"))
			add_mount(run, mount->destination, SYSFS); /* only the guest's root may */
	}
	dev_for_each_bind(request->spec->linux_, name_device, run);
	name_masks(run, container);
}

static void supply_binds(struct criu_run *run, const Agent__CreateRequest *request)
{
	for (size_t i = 0; i < request->n_mounts; i++) {
		const Agent__Mount *mount = request->mounts[i];
		bh_auto(bh_freep) char *shared =
			mount->share_path ? bh_format(AGENT_SHARE "%s", mount->share_path) : NULL;

		if (mount_is_bind(mount->spec))
			add_mount(run, mount->spec->destination, shared ?: mount->spec->source);
	}
}

static int supply_file_system(struct criu_run *run, const char *type, const char *path,
			      unsigned long flags, struct bh_err *err)
{
	if (bh_make_dirs(path, 0755, err) < 0)
		return bh_err_result(err);
	if (mount(type, path, type, flags, NULL) < 0)
		return bh_fail(err, errno, "mount %s", path);
	add_mount(run, path, path);
	return 0;
}

/* Returns the path of a shared namespace in /proc, or NULL with err. The caller frees it. */
static char *find_shared(const Agent__SharedNamespace *shared, struct bh_err *err)
{
	const struct agent_container *owner;

	if (!bh_streq(shared->type, "pid") && !bh_streq(shared->type, "ipc") &&
	    !bh_streq(shared->type, "uts")) {
		bh_err_set(err, ENOTSUP, false,
			   "checkpoints do not support a %s namespace that is shared with a pod",
			   shared->type);
		return NULL;
	}
	owner = container_find_running(shared->container, err);
	if (!owner) {
		bh_err_prepend(err, "find the owner of the %s namespace", shared->type);
		return NULL;
	}
	return bh_format("/proc/%d/ns/%s", owner->init->child.pid, shared->type);
}

/*
 * Declares a shared pid namespace as external. criu saves the other types, for a restore that has
 * none to join.
 */
static int name_namespace(struct criu_run *run, const Agent__SharedNamespace *shared,
			  struct bh_err *err)
{
	bh_auto(bh_freep) char *path = find_shared(shared, err);
	struct stat status;

	if (!path)
		return bh_err_result(err);
	if (!bh_streq(shared->type, "pid"))
		return 0;
	if (stat(path, &status) < 0)
		return bh_fail(err, errno, "stat %s", path);
	add(run, bh_format("pid[%" PRIu64 "]:" POD_PIDS, (uint64_t)status.st_ino));
	return 0;
}

static void join(Criu__Options *options, const char *type, const char *path)
{
	Criu__JoinedNamespace *joined = bh_message_new(&criu__joined_namespace__descriptor);

	joined->type = bh_strdup(type);
	joined->path = bh_strdup(path);
	options->join_ns = bh_realloc(options->join_ns, options->n_join_ns + 1, sizeof(void *));
	options->join_ns[options->n_join_ns++] = joined;
}

static int supply_namespace(struct criu_run *run, const Agent__SharedNamespace *shared,
			    struct bh_err *err)
{
	bh_auto(bh_freep) char *path = find_shared(shared, err);
	int fd;

	if (!path)
		return bh_err_result(err);
	if (!bh_streq(shared->type, "pid")) {
		join(run->options, shared->type, path);
		return 0;
	}
	fd = open(path, O_RDONLY);
	if (fd < 0)
		return bh_fail(err, errno, "open %s", path);
	criu_inherit_fd(run, POD_PIDS, fd);
	return 0;
}

int external_name_all(struct criu_run *run, const struct agent_container *container,
		      struct bh_err *err)
{
	const Agent__CreateRequest *request = container->request;

	for (size_t i = 0; i < request->n_shared_namespaces; i++)
		if (name_namespace(run, request->shared_namespaces[i], err) < 0)
			return bh_err_result(err);
	name_mounts(run, container);
	return 0;
}

int external_supply_all(struct criu_run *run, const struct agent_container *container,
			struct bh_err *err)
{
	const Agent__CreateRequest *request = container->request;

	for (size_t i = 0; i < request->n_shared_namespaces; i++)
		if (supply_namespace(run, request->shared_namespaces[i], err) < 0)
			return bh_err_result(err);
	if (dev_make_bind_sources(request->spec->linux_, err) < 0 ||
	    supply_file_system(run, "tmpfs", MASK, MS_RDONLY, err) < 0 ||
	    (container->has_user_namespace && supply_file_system(run, "sysfs", SYSFS, 0, err) < 0))
		return bh_err_result(err);
	dev_for_each_bind(request->spec->linux_, supply_device, run);
	supply_binds(run, request);
	return 0;
}
