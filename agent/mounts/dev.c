#include "agent/mounts/dev.h"

#include <libgen.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>

#include "base/alloc.h"
#include "base/path.h"

#define DEFAULT_MODE 0666
#define CHARACTER(name, major_number, minor_number)                         \
	{                                                                   \
		.path = "/dev/" name, .type = "c", .major = (major_number), \
		.minor = (minor_number)                                     \
	}

static const Oci__Device default_devices[] = {
	CHARACTER("null", 1, 3),   CHARACTER("zero", 1, 5),    CHARACTER("full", 1, 7),
	CHARACTER("random", 1, 8), CHARACTER("urandom", 1, 9), CHARACTER("tty", 5, 0),
};

static const struct {
	const char *name, *target;
} default_links[] = {
	{ "fd", "/proc/self/fd" },	 { "stdin", "/proc/self/fd/0" },
	{ "stdout", "/proc/self/fd/1" }, { "stderr", "/proc/self/fd/2" },
	{ "core", "/proc/kcore" },	 { "ptmx", "pts/ptmx" },
};

static mode_t type_of(const Oci__Device *device)
{
	return device->type[0] == 'b' ? S_IFBLK : device->type[0] == 'p' ? S_IFIFO : S_IFCHR;
}

static dev_t number_of(const Oci__Device *device)
{
	return makedev(device->major, device->minor);
}

static char *bind_source_path(const Oci__Device *device)
{
	return bh_format("/dev/.%s%u:%u", device->type, (unsigned)device->major,
			 (unsigned)device->minor);
}

static int make_bind_source(const Oci__Device *device, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bind_source_path(device);

	if (access(path, F_OK) < 0 &&
	    mknod(path, type_of(device) | DEFAULT_MODE, number_of(device)) < 0 && errno != EEXIST)
		return bh_fail(err, errno, "mknod");
	return 0;
}

static int bind_device(const Oci__Device *device, int root_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int target_fd = bh_make_in_root(root_fd, device->path, S_IFREG, err);
	bh_auto(bh_freep) char *source = bind_source_path(device);
	bh_auto(bh_closep) int fd = -1;

	if (target_fd < 0 || make_bind_source(device, err) < 0)
		return bh_err_result(err);
	fd = open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	if (fd < 0 || move_mount(fd, "", target_fd, "",
				 MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
		return bh_fail(err, errno, "mount");
	return 0;
}

static int make_device(const Oci__Device *device, int root_fd, struct bh_err *err)
{
	mode_t mode = device->has_file_mode ? device->file_mode & ALLPERMS : DEFAULT_MODE;
	bh_auto(bh_freep) char *dir = bh_strdup(device->path);
	bh_auto(bh_closep) int dir_fd = bh_make_in_root(root_fd, dirname(dir), S_IFDIR, err);
	const char *slash = strrchr(device->path, '/'), *name = slash ? slash + 1 : device->path;

	if (dir_fd < 0)
		return bh_err_result(err);
	if (mknodat(dir_fd, name, type_of(device) | mode, number_of(device)) < 0) {
		if (errno == EPERM)
			return bind_device(device, root_fd, err);
		return errno == EEXIST ? 0 : bh_fail(err, errno, "mknod");
	}
	if ((device->uid || device->gid) &&
	    fchownat(dir_fd, name, device->uid, device->gid, AT_SYMLINK_NOFOLLOW) < 0)
		return bh_fail(err, errno, "chown");
	return 0;
}

static bool is_listed(const Oci__Linux *config, const char *path)
{
	for (size_t i = 0; i < config->n_devices; i++)
		if (bh_streq(config->devices[i]->path, path))
			return true;
	return false;
}

/* Walks the default devices that the spec does not replace, and then its own. */
static const Oci__Device *next_device(const Oci__Linux *config, size_t *cursor)
{
	while (*cursor < bh_countof(default_devices)) {
		const Oci__Device *device = &default_devices[(*cursor)++];

		if (!is_listed(config, device->path))
			return device;
	}
	while (*cursor - bh_countof(default_devices) < config->n_devices) {
		const Oci__Device *device =
			config->devices[(*cursor)++ - bh_countof(default_devices)];

		if (!bh_streq(device->path, "/dev/ptmx")) /* always a link */
			return device;
	}
	return NULL;
}

int dev_make_bind_sources(const Oci__Linux *config, struct bh_err *err)
{
	const Oci__Device *device;

	for (size_t cursor = 0; (device = next_device(config, &cursor));)
		if (make_bind_source(device, err) < 0)
			return bh_wrap(err, "create device %s", device->path);
	return 0;
}

void dev_for_each_bind(const Oci__Linux *config, dev_bind_fn *visit, void *context)
{
	const Oci__Device *device;

	for (size_t cursor = 0; (device = next_device(config, &cursor));) {
		bh_auto(bh_freep) char *path = bind_source_path(device);

		visit(device->path, path, context);
	}
}

int dev_populate(const Oci__Linux *config, int root_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int dev_fd = bh_make_in_root(root_fd, "/dev", S_IFDIR, err);
	const Oci__Device *device;

	if (dev_fd < 0)
		return bh_err_result(err);
	for (size_t cursor = 0; (device = next_device(config, &cursor));)
		if (make_device(device, root_fd, err) < 0)
			return bh_wrap(err, "create device %s", device->path);
	for (size_t i = 0; i < bh_countof(default_links); i++)
		if (symlinkat(default_links[i].target, dev_fd, default_links[i].name) < 0 &&
		    errno != EEXIST)
			return bh_fail(err, errno, "create /dev/%s", default_links[i].name);
	return 0;
}
