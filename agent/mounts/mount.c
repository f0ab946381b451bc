#include "agent/mounts/mount.h"

#include <sys/mount.h>

#include "agent/agent.h"
#include "agent/boot/boot.h"
#include "agent/mounts/copy.h"
#include "base/alloc.h"
#include "base/path.h"
#include "oci/mount.h"
#include "protocol/volume.h"

#define ATIME_FLAGS (MS_NOATIME | MS_RELATIME | MS_STRICTATIME)
#define CLONE_FLAGS (OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC)

static const struct {
	unsigned long flag;
	uint64_t attribute;
} mount_flags[] = {
	{ MS_RDONLY, MOUNT_ATTR_RDONLY },	  { MS_NOSUID, MOUNT_ATTR_NOSUID },
	{ MS_NODEV, MOUNT_ATTR_NODEV },		  { MS_NOEXEC, MOUNT_ATTR_NOEXEC },
	{ MS_NODIRATIME, MOUNT_ATTR_NODIRATIME }, { MS_NOSYMFOLLOW, MOUNT_ATTR_NOSYMFOLLOW },
};

static const struct {
	unsigned long flag;
	const char *name;
} superblock_flags[] = {
	{ MS_RDONLY, "ro" },	     { MS_SYNCHRONOUS, "sync" }, { MS_DIRSYNC, "dirsync" },
	{ MS_LAZYTIME, "lazytime" }, { MS_MANDLOCK, "mand" },
};

static struct mount_attr attributes_of(const struct oci_mount_options *options)
{
	struct mount_attr attributes = { 0 };

	for (size_t i = 0; i < bh_countof(mount_flags); i++) {
		if (options->set & mount_flags[i].flag)
			attributes.attr_set |= mount_flags[i].attribute;
		if (options->cleared & mount_flags[i].flag)
			attributes.attr_clr |= mount_flags[i].attribute;
	}
	if ((options->set | options->cleared) & ATIME_FLAGS)
		attributes.attr_clr |= MOUNT_ATTR__ATIME;
	if (options->set & MS_STRICTATIME)
		attributes.attr_set |= MOUNT_ATTR_STRICTATIME;
	else if (options->set & MS_NOATIME)
		attributes.attr_set |= MOUNT_ATTR_NOATIME;
	return attributes;
}

static int set_attributes(int fd, struct mount_attr attributes, bool recursive, struct bh_err *err)
{
	unsigned flags = AT_EMPTY_PATH | (recursive ? AT_RECURSIVE : 0);

	if (!attributes.attr_set && !attributes.attr_clr && !attributes.propagation)
		return 0;
	if (mount_setattr(fd, "", flags, &attributes, sizeof(attributes)) < 0)
		return bh_fail(err, errno, "set its options");
	return 0;
}

/* Fails with the kernel's own explanation, a line such as "e tmpfs: Bad value". */
static int fail_in_context(int context_fd, struct bh_err *err)
{
	int code = errno;
	char line[256];
	ssize_t size = read(context_fd, line, sizeof(line) - 1);

	if (size <= 2)
		return bh_fail(err, code, "create the file system");
	line[size] = '\0';
	return bh_fail(err, code, "%.*s", (int)strcspn(line + 2, "\n"), line + 2);
}

static int configure(int context_fd, struct oci_mount_options *options, struct bh_err *err)
{
	char *rest = options->data, *value;

	for (size_t i = 0; i < bh_countof(superblock_flags); i++)
		if ((options->set & superblock_flags[i].flag) &&
		    fsconfig(context_fd, FSCONFIG_SET_FLAG, superblock_flags[i].name, NULL, 0) < 0)
			return fail_in_context(context_fd, err);
	while ((value = strsep(&rest, ","))) {
		const char *key = strsep(&value, "=");

		if (*key && fsconfig(context_fd, value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG,
				     key, value, 0) < 0)
			return fail_in_context(context_fd, err);
	}
	return 0;
}

/* Returns a detached mount. mode, in octal or NULL, is a default that the options override. */
static int create_file_system(const Oci__Mount *spec, struct oci_mount_options *options,
			      const char *mode, struct bh_err *err)
{
	const char *type = bh_streq(spec->type, "cgroup") ? "cgroup2" : spec->type ?: "";
	bh_auto(bh_closep) int context_fd = fsopen(type, FSOPEN_CLOEXEC);
	int fd;

	if (context_fd < 0)
		return bh_fail(err, errno, "file system type \"%s\"", type);
	if ((spec->source && *spec->source &&
	     fsconfig(context_fd, FSCONFIG_SET_STRING, "source", spec->source, 0) < 0) ||
	    (mode && fsconfig(context_fd, FSCONFIG_SET_STRING, "mode", mode, 0) < 0))
		return fail_in_context(context_fd, err);
	if (configure(context_fd, options, err) < 0)
		return bh_err_result(err);
	if (fsconfig(context_fd, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return fail_in_context(context_fd, err);
	fd = fsmount(context_fd, FSMOUNT_CLOEXEC, attributes_of(options).attr_set);
	return fd < 0 ? fail_in_context(context_fd, err) : fd;
}

int mount_create(const Oci__Mount *spec, struct bh_err *err)
{
	struct oci_mount_options options;

	return oci_mount_parse(spec, &options, err)
		       ?: create_file_system(spec, &options, NULL, err);
}

int mount_clone_shared(const char *share_path, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format(AGENT_SHARE "/%s", share_path);
	int fd = open_tree(AT_FDCWD, path, CLONE_FLAGS);

	return fd < 0 ? bh_fail(err, errno, "open %s in the share", share_path) : fd;
}

/* Returns the path in the container's own root that a bind shows, or NULL. */
static const char *source_in_root(const Agent__Mount *request)
{
	return request->share_path ? NULL
				   : bh_skip_prefix(request->spec->source ?: "", VOLUME_OWN_ROOT);
}

/* The mounts beneath it are not taken along, since the host lists each of them. */
static int clone_in_root(const char *path, struct bh_err *err)
{
	bh_auto(bh_closep) int root_fd = open(GUEST_STAGE, O_PATH | O_CLOEXEC);
	bh_auto(bh_closep) int source_fd = bh_open_in_root(root_fd, path, O_PATH);
	int fd = source_fd < 0 ? -1 : open_tree(source_fd, "", CLONE_FLAGS | AT_EMPTY_PATH);

	return fd < 0 ? bh_fail(err, source_fd < 0 ? -source_fd : errno, "open %s", path) : fd;
}

static int clone_source(const Agent__Mount *request, bool recursive, struct bh_err *err)
{
	const char *source = request->spec->source ?: "";
	int fd;

	if (request->share_path)
		return mount_clone_shared(request->share_path, err);
	if (source_in_root(request))
		return clone_in_root(source_in_root(request), err);
	fd = open_tree(AT_FDCWD, source, CLONE_FLAGS | (recursive ? AT_RECURSIVE : 0));
	return fd < 0 ? bh_fail(err, errno, "open it in the guest") : fd;
}

static int open_source(struct mount *mount, struct oci_mount_options *options, struct bh_err *err)
{
	const Agent__Mount *request = mount->request;

	if (options->set & MS_REMOUNT)
		return 0;
	if (options->bind) {
		mount->fd = clone_source(request, options->recursive, err);
		return mount->fd < 0
			       ? mount->fd
			       : set_attributes(mount->fd, attributes_of(options), false, err);
	}
	/* Only the owner of the network namespace may mount sysfs. */
	if (bh_streq(request->spec->type, "sysfs"))
		return mount->fd = create_file_system(request->spec, options, NULL, err);
	if (request->share_path)
		return mount->copy_fd = mount_clone_shared(request->share_path, err);
	return 0;
}

static int wrap_mount_error(const struct mount *mount, struct bh_err *err)
{
	const Oci__Mount *spec = mount->request->spec;

	return bh_wrap(err, "error mounting \"%s\" to rootfs at \"%s\"", spec->source ?: "",
		       spec->destination);
}

int mount_gather(struct mount *mount, struct bh_err *err)
{
	struct oci_mount_options options;

	if (source_in_root(mount->request))
		return 0;
	mount->gathered = true;
	if (oci_mount_parse(mount->request->spec, &options, err) < 0 ||
	    open_source(mount, &options, err) < 0)
		return wrap_mount_error(mount, err);
	return 0;
}

/* Creates a tmpfs which, as under runc, has the mode of the directory that it covers. */
static int create_tmpfs(struct mount *mount, int root_fd, struct oci_mount_options *options,
			struct bh_err *err)
{
	const Oci__Mount *spec = mount->request->spec;
	bh_auto(bh_closep) int covered_fd = bh_open_in_root(root_fd, spec->destination, O_PATH);
	bh_auto(bh_freep) char *mode = NULL;
	struct stat covered;

	if (covered_fd >= 0 && fstat(covered_fd, &covered) == 0)
		mode = bh_format("%o", covered.st_mode & ALLPERMS);
	mount->seal_pending = options->set & MS_RDONLY;
	options->set &= ~MS_RDONLY;
	mount->fd = create_file_system(spec, options, mode, err);
	if (mount->fd < 0)
		return bh_err_result(err);
	if (options->tmpcopyup && mount->copy_fd < 0) /* it covers a mount of the guest's */
		mount->copy_fd = bh_take_fd(&covered_fd);
	if (mount->copy_fd >= 0 && copy_tree(mount->copy_fd, mount->fd, err) < 0)
		return bh_wrap(err, "tmpcopyup");
	return 0;
}

static int place(const struct mount *mount, int root_fd, struct bh_err *err)
{
	bh_auto(bh_closep) int target_fd = -1;
	struct statx source;

	if (statx(mount->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &source) < 0)
		return bh_fail(err, errno, "stat it");
	target_fd = bh_make_in_root(root_fd, mount->request->spec->destination,
				    S_ISDIR(source.stx_mode) ? S_IFDIR : S_IFREG, err);
	if (target_fd < 0)
		return bh_err_result(err);
	if (move_mount(mount->fd, "", target_fd, "",
		       MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
		return bh_fail(err, errno, "mount");
	return 0;
}

static int remount(struct mount *mount, int root_fd, struct oci_mount_options *options,
		   struct bh_err *err)
{
	bh_auto(bh_closep) int context_fd = -1;

	mount->fd = bh_open_in_root(root_fd, mount->request->spec->destination, O_PATH);
	if (mount->fd < 0)
		return bh_fail(err, -mount->fd, "remount");
	if (!options->bind && options->data[0]) {
		context_fd = fspick(mount->fd, "", FSPICK_EMPTY_PATH | FSPICK_CLOEXEC);
		if (context_fd < 0)
			return bh_fail(err, errno, "remount");
		if (configure(context_fd, options, err) < 0)
			return bh_err_result(err);
		if (fsconfig(context_fd, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) < 0)
			return fail_in_context(context_fd, err);
	}
	return set_attributes(mount->fd, attributes_of(options), false, err);
}

static int attach(struct mount *mount, int root_fd, struct oci_mount_options *options,
		  struct bh_err *err)
{
	const Oci__Mount *spec = mount->request->spec;

	if (options->set & MS_REMOUNT)
		return remount(mount, root_fd, options, err);
	if (mount->fd < 0 && bh_streq(spec->type, "tmpfs") &&
	    create_tmpfs(mount, root_fd, options, err) < 0)
		return bh_err_result(err);
	if (mount->fd < 0)
		mount->fd = create_file_system(spec, options, NULL, err);
	return mount->fd < 0 ? bh_err_result(err) : place(mount, root_fd, err);
}

int mount_attach(struct mount *mount, int root_fd, struct bh_err *err)
{
	struct mount_attr propagation = { 0 }, recursive = { 0 };
	struct oci_mount_options options;

	if (oci_mount_parse(mount->request->spec, &options, err) < 0 ||
	    (!mount->gathered && open_source(mount, &options, err) < 0) ||
	    attach(mount, root_fd, &options, err) < 0)
		return wrap_mount_error(mount, err);
	propagation.propagation = options.propagation & ~MS_REC;
	recursive.attr_set = options.recursive_set;
	recursive.attr_clr = options.recursive_cleared;
	if (set_attributes(mount->fd, propagation, options.propagation & MS_REC, err) < 0 ||
	    set_attributes(mount->fd, recursive, true, err) < 0)
		return wrap_mount_error(mount, err);
	return 0;
}

int mount_seal(const struct mount *mount, struct bh_err *err)
{
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };

	if (mount->seal_pending && set_attributes(mount->fd, read_only, false, err) < 0)
		return wrap_mount_error(mount, err);
	return 0;
}

void mount_close(struct mount *mount)
{
	bh_closep(&mount->fd);
	bh_closep(&mount->copy_fd);
}

bool mount_is_bind(const Oci__Mount *spec)
{
	struct oci_mount_options options;
	struct bh_err ignored;

	return oci_mount_parse(spec, &options, &ignored) == 0 && options.bind;
}
