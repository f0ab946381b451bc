/*
 * A tree is put together in a copy of the VM's mount namespace, and shown to the VM only once it is
 * whole, since until then parts of it are writable or uncovered. The copy goes to the stand-ins.
 */
#include "mounts/tree.h"

#include <sched.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/message.h"
#include "base/namespace.h"
#include "base/path.h"
#include "mounts/assembly.h"
#include "mounts/flags.h"
#include "mounts/overmount.h"
#include "oci/id_map.h"

static const Oci__Mount dev_mount = {
	PROTOBUF_C_MESSAGE_INIT(&oci__mount__descriptor),
	.destination = "/dev",
	.type = "tmpfs",
	.source = "tmpfs",
	.n_options = 3,
	.options = (char *[]){ "tmpcopyup", "mode=755", "ro" },
};

static void assembly_close(struct assembly *assembly)
{
	for (size_t i = 0; i < assembly->count; i++) {
		source_close(&assembly->entries[i].source);
		free(assembly->entries[i].destination);
		bh_closep(&assembly->entries[i].placeholder_fd);
		free(assembly->entries[i].original);
	}
	free(assembly->entries);
	for (size_t i = 0; i < assembly->submount_count; i++)
		free(assembly->submounts[i].path);
	free(assembly->submounts);
	source_close(&assembly->root);
	private_folder_free(&assembly->private);
	bh_closep(&assembly->thread_fd);
}

static int wrap_mount_error(const Oci__Mount *mount, struct bh_err *err)
{
	return bh_wrap(err, "error mounting \"%s\" to rootfs at \"%s\"", mount->source ?: "",
		       mount->destination);
}

/* Whether we must add a tmpfs on /dev. The agent cannot make device nodes in a read-only root. */
static bool needs_dev_mount(const Oci__Spec *spec)
{
	for (size_t i = 0; i < spec->n_mounts; i++)
		if (bh_streq(spec->mounts[i]->destination, "/dev"))
			return false;
	return spec->root->path && spec->root->readonly;
}

static int add_entry(struct assembly *assembly, const Oci__Mount *mount, struct bh_err *err)
{
	struct entry *entry = &assembly->entries[assembly->count++];

	*entry = (struct entry){ .mount = mount, .placeholder_fd = -1 };
	return source_open(mount, assembly->rules, &entry->source, err) < 0
		       ? wrap_mount_error(mount, err)
		       : 0;
}

static int open_root(struct assembly *assembly, struct bh_err *err)
{
	if (assembly->spec->root->path)
		return source_open_root(assembly->spec, assembly->rules, &assembly->root, err);
	assembly->root.mount_fd = source_empty_tmpfs(0755, err);
	return bh_min(assembly->root.mount_fd, 0);
}

static int open_sources(struct assembly *assembly, struct bh_err *err)
{
	const struct tree_origin *origin = assembly->origin;
	const Oci__Spec *spec = assembly->spec;

	assembly->thread_fd = open("/proc/thread-self", O_PATH | O_CLOEXEC);
	if (assembly->thread_fd < 0)
		return bh_fail(err, errno, "open /proc/thread-self");
	if (origin->staging && setns(origin->staging->namespace_fd, CLONE_NEWNS) < 0)
		return bh_fail(err, errno, "enter the mount namespace of the hooks");
	if (chdir(origin->bundle) < 0)
		return bh_fail(err, errno, "chdir %s", origin->bundle);
	if (private_folder_find(policy_private_folder(assembly->rules->policy), assembly->thread_fd,
				&assembly->private, err) < 0 ||
	    open_root(assembly, err) < 0)
		return bh_err_result(err);
	assembly->entries = bh_alloc(spec->n_mounts + 1, sizeof(struct entry));
	if (needs_dev_mount(spec) && add_entry(assembly, &dev_mount, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < spec->n_mounts; i++)
		if (add_entry(assembly, spec->mounts[i], err) < 0)
			return bh_err_result(err);
	return 0;
}

/* Adds a detached mount to those that the share will get. Takes fd, or passes on its -errno. */
static int add_part(struct tree *tree, const char *share_path, int fd)
{
	if (fd < 0)
		return fd;
	tree->parts = bh_realloc(tree->parts, tree->part_count + 1, sizeof(struct share_part));
	tree->parts[tree->part_count++] = (struct share_part){ bh_strdup(share_path), fd };
	return 0;
}

/* Returns the last of the first count mounts that a path lies in, or NULL for the root. */
static const struct entry *find_entry(const struct assembly *assembly, size_t count,
				      const char *path)
{
	while (count-- > 0)
		if (entry_covers(&assembly->entries[count], path))
			return &assembly->entries[count];
	return NULL;
}

/* Whether a path lies in one of the guest's own mounts, going by the first count mounts. */
static bool lies_in_guest_mount(const struct assembly *assembly, size_t count, const char *path)
{
	const struct entry *entry = find_entry(assembly, count, path);

	return entry && entry->source.kind != SOURCE_HOST;
}

/*
 * Returns the mode for a tmpfs: as under runc, that of the folder that it hides. The agent copies
 * the mode from the placeholder.
 */
static mode_t tmpfs_mode(int root_fd, const char *path)
{
	bh_auto(bh_closep) int fd = bh_open_in_root(root_fd, path, O_PATH);
	struct stat hidden;

	return fd >= 0 && fstat(fd, &hidden) == 0 ? hidden.st_mode : 01777;
}

/*
 * Opens a path in the root, and makes it if it is missing. Our own ids may have no meaning in a
 * user namespace or an idmapped mount, so the container's root makes it wherever it is allowed to.
 */
static int make_in_tree(const struct assembly *assembly, const char *path, mode_t type,
			struct bh_err *err)
{
	const Oci__Linux *linux_ = assembly->spec->linux_;
	int fd = -EACCES;

	if (linux_->n_uid_mappings) {
		setfsgid(oci_outer_id(OCI_GID_MAP(linux_), 0));
		setfsuid(oci_outer_id(OCI_UID_MAP(linux_), 0));
		fd = bh_make_in_root(assembly->root.mount_fd, path, type, err);
		setfsuid(geteuid());
		setfsgid(getegid());
	}
	return fd >= 0 ? fd : bh_make_in_root(assembly->root.mount_fd, path, type, err);
}

/*
 * Makes the working directory while the root is writable. A failure shows later, in the agent's
 * chdir.
 */
static void make_working_directory(const struct assembly *assembly)
{
	struct bh_err ignored;
	int fd = make_in_tree(assembly, assembly->spec->process->cwd, S_IFDIR, &ignored);

	bh_closep(&fd);
}

/* Applies the "ro" or "rw" of a remount. The guest applies its other options. */
static int remount(int root_fd, const struct entry *entry, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = bh_open_in_root(root_fd, entry->destination, O_PATH);
	struct statvfs now;

	if (fd < 0)
		return bh_fail(err, -fd, "remount");
	if (entry->source.writable && fstatvfs(fd, &now) == 0 && (now.f_flag & ST_RDONLY))
		return bh_refuse(
			err, ENOTSUP,
			"a remount cannot make the host's files writable: mount them writable at first");
	return entry->source.read_only ? overmount_set_read_only(fd, err) : 0;
}

/* Whether what a mount hides is the guest's own root, which the agent copies from by itself. */
static bool hides_guest_root(const struct assembly *assembly, const struct entry *entry)
{
	return !assembly->spec->root->path &&
	       !find_entry(assembly, entry - assembly->entries, entry->destination);
}

/* Masked and read-only paths go by name, so a symlink could lead them past these file systems. */
static int check_mount_point(int root_fd, const Oci__Mount *mount, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = -1;
	struct stat point;

	if (!bh_streq(mount->type, "proc") && !bh_streq(mount->type, "sysfs"))
		return 0;
	fd = bh_open_in_root(root_fd, mount->destination, O_PATH | O_NOFOLLOW);
	if (fd >= 0 && fstat(fd, &point) == 0 && !S_ISDIR(point.st_mode))
		return bh_refuse(err, EINVAL,
				 "filesystem \"%s\" must be mounted on ordinary directory",
				 mount->type);
	return 0;
}

static int place(struct assembly *assembly, struct entry *entry, struct bh_err *err)
{
	const struct source *source = &entry->source;
	int root_fd = assembly->root.mount_fd;
	bh_auto(bh_closep) int target_fd = -1;
	mode_t mode;

	if (check_mount_point(root_fd, entry->mount, err) < 0 ||
	    bh_resolve_in_root(root_fd, entry->mount->destination, &entry->destination, err) < 0)
		return bh_err_result(err);
	if (bh_streq(entry->destination, "/"))
		return bh_refuse(err, ENOTSUP,
				 "a mount cannot replace the root: set root.path instead");
	if (source->kind != SOURCE_HOST &&
	    lies_in_guest_mount(assembly, entry - assembly->entries, entry->destination))
		return 0;
	if (source->kind == SOURCE_REMOUNT)
		return remount(root_fd, entry, err);
	mode = tmpfs_mode(root_fd, entry->destination);
	target_fd = make_in_tree(assembly, entry->destination, source->type, err);
	if (target_fd < 0)
		return target_fd;
	if (source->kind == SOURCE_HOST)
		return source_attach(source->mount_fd, target_fd, "", err);
	if (source->copy_up && !hides_guest_root(assembly, entry)) {
		entry->original = bh_format("/%u/original%zu", assembly->tree->number,
					    assembly->tree->part_count);
		if (add_part(assembly->tree, entry->original,
			     source_clone(target_fd, "", false, MOUNT_ATTR_RDONLY, err)) < 0)
			return bh_err_result(err);
	}
	if (source->type != S_IFDIR)
		return overmount_empty(assembly->vm, target_fd, err);
	entry->placeholder_fd = overmount_tmpfs(target_fd, mode, err);
	return bh_min(entry->placeholder_fd, 0);
}

/*
 * Masks a path, or makes it read-only. One that is missing, or is the guest's own, is left alone.
 */
static int restrict_path(struct assembly *assembly, const char *path, bool mask, struct bh_err *err)
{
	bh_auto(bh_freep) char *resolved = NULL;
	bh_auto(bh_closep) int fd = -1;

	if (lies_in_guest_mount(assembly, assembly->count, path))
		return 0;
	fd = bh_open_in_root(assembly->root.mount_fd, path, O_PATH);
	if (fd == -ENOENT || fd == -ENOTDIR)
		return 0;
	if (fd < 0)
		return bh_fail(err, -fd, "open it");
	if (bh_resolve_in_root(assembly->root.mount_fd, path, &resolved, err) < 0)
		return bh_err_result(err);
	if (bh_streq(resolved, "/"))
		return mask ? bh_refuse(err, ENOTSUP, "the root itself cannot be masked")
			    : overmount_set_read_only(fd, err);
	if (!mask)
		return overmount_read_only(fd, err);
	for (size_t i = 0; i < assembly->count; i++)
		assembly->entries[i].masked |=
			bh_path_within(assembly->entries[i].destination, resolved);
	for (size_t i = 0; i < assembly->submount_count; i++)
		assembly->submounts[i].masked |=
			bh_path_within(assembly->submounts[i].path, resolved);
	return overmount_empty(assembly->vm, fd, err);
}

/*
 * Applies the read-only and masked paths on the host. The agent does too, but a guest could undo
 * that.
 */
static int restrict_paths(struct assembly *assembly, struct bh_err *err)
{
	const Oci__Linux *linux_ = assembly->spec->linux_;

	for (size_t i = 0; i < linux_->n_readonly_paths; i++)
		if (restrict_path(assembly, linux_->readonly_paths[i], false, err) < 0)
			return bh_wrap(err, "can't make %s read-only", linux_->readonly_paths[i]);
	for (size_t i = 0; i < linux_->n_masked_paths; i++)
		if (restrict_path(assembly, linux_->masked_paths[i], true, err) < 0)
			return bh_wrap(err, "can't mask path %s", linux_->masked_paths[i]);
	return 0;
}

/*
 * Returns the flags that a path in parent would inherit in the guest, from the submounts found so
 * far.
 */
static unsigned long inherited_flags(const struct assembly *assembly, const struct source *parent,
				     const char *path)
{
	for (size_t i = assembly->submount_count; i-- > 0;)
		if (assembly->submounts[i].parent == parent &&
		    bh_path_within(path, assembly->submounts[i].path))
			return assembly->submounts[i].flags;
	return parent->host_flags | parent->asked_flags;
}

static void note_submount(struct assembly *assembly, const struct bh_mount *mount, const char *path)
{
	const struct entry *entry = find_entry(assembly, assembly->count, path);
	const struct source *parent = entry ? &entry->source : &assembly->root;
	unsigned long flags = mount_flags_of_entry(mount) | parent->asked_flags;
	bh_auto(bh_closep) int fd = -1;

	if (parent->kind != SOURCE_HOST || (entry && bh_streq(path, entry->destination)) ||
	    flags == inherited_flags(assembly, parent, path) || bh_streq(mount->type, "autofs"))
		return;
	fd = overmount_open_visible(assembly->root.mount_fd, path, mount->id);
	if (fd < 0 || faccessat(fd, "", F_OK, AT_EMPTY_PATH | AT_EACCESS) < 0)
		return;
	assembly->submounts = bh_realloc(assembly->submounts, assembly->submount_count + 1,
					 sizeof(struct submount));
	assembly->submounts[assembly->submount_count++] =
		(struct submount){ bh_strdup(path), parent, flags };
}

static int compare_points(const void *a, const void *b)
{
	return strcmp(((const struct bh_mount *)a)->point, ((const struct bh_mount *)b)->point);
}

/* Finds the host's mounts whose flags differ from those above them, parents first. */
static void find_submounts(struct assembly *assembly, struct bh_mounts *mounts)
{
	qsort(mounts->items, mounts->count, sizeof(struct bh_mount), compare_points);
	for (size_t i = 0; i < mounts->count; i++) {
		const char *path =
			bh_skip_prefix(mounts->items[i].point, assembly->tree->root_share_path);

		if (path && *path == '/')
			note_submount(assembly, &mounts->items[i], path);
	}
}

static int assemble(struct assembly *assembly, struct bh_err *err)
{
	bh_auto(bh_mounts_free) struct bh_mounts mounts = { 0 };

	if (source_attach(assembly->root.mount_fd, AT_FDCWD, assembly->tree->root_share_path, err) <
	    0)
		return bh_wrap(err, "rootfs");
	for (size_t i = 0; i < assembly->count; i++)
		if (place(assembly, &assembly->entries[i], err) < 0)
			return wrap_mount_error(assembly->entries[i].mount, err);
	if (overmount_hide_kernel_fs(assembly->vm, assembly->thread_fd, assembly->root.mount_fd,
				     assembly->tree->root_share_path, &mounts, err) < 0 ||
	    private_folder_hide(&assembly->private, assembly->vm, assembly->root.mount_fd,
				assembly->tree->root_share_path, &mounts, err) < 0)
		return bh_err_result(err);
	find_submounts(assembly, &mounts);
	if (source_forbid_devices(assembly->root.mount_fd, err) < 0)
		return bh_err_result(err);
	make_working_directory(assembly);
	for (size_t i = 0; i < assembly->count; i++)
		if (assembly->entries[i].placeholder_fd >= 0 &&
		    overmount_set_read_only(assembly->entries[i].placeholder_fd, err) < 0)
			return bh_err_result(err);
	if ((assembly->spec->root->readonly || !assembly->spec->root->path) &&
	    overmount_set_read_only(assembly->root.mount_fd, err) < 0)
		return bh_err_result(err);
	return restrict_paths(assembly, err);
}

/* Leaves nothing but the tree in this thread's namespace, and keeps that for the stand-ins. */
static int keep_namespace(struct assembly *assembly, struct bh_err *err)
{
	if (fchdir(assembly->root.mount_fd) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 ||
	    umount2(".", MNT_DETACH) < 0)
		return bh_fail(err, errno, "pivot to the container's tree");
	assembly->tree->namespace_fd = openat(assembly->thread_fd, "ns/mnt", O_RDONLY | O_CLOEXEC);
	if (assembly->tree->namespace_fd < 0)
		return bh_fail(err, errno, "open the stand-in's mount namespace");
	return 0;
}

static int build(void *argument, struct bh_err *err)
{
	struct assembly *assembly = argument;

	umask(022);
	if (open_sources(assembly, err) < 0 ||
	    share_make_folder(assembly->vm, assembly->tree->root_share_path, err) < 0 ||
	    share_enter(assembly->vm, err) < 0)
		return bh_err_result(err);
	if (unshare(CLONE_NEWNS) < 0)
		return bh_fail(err, errno, "make a mount namespace");
	if (assemble(assembly, err) < 0)
		return bh_err_result(err);
	if (add_part(assembly->tree, assembly->tree->root_share_path,
		     source_clone(assembly->root.mount_fd, "", true, 0, err)) < 0)
		return bh_err_result(err);
	return keep_namespace(assembly, err);
}

int tree_build(struct vm *vm, uint32_t number, const Oci__Spec *spec,
	       const struct tree_origin *origin, const struct share_rules *rules, struct tree **out,
	       struct bh_err *err)
{
	bh_auto(tree_freep) struct tree *tree = bh_new(struct tree);
	bh_auto(assembly_close) struct assembly assembly = {
		.vm = vm,
		.spec = spec,
		.origin = origin,
		.rules = rules,
		.tree = tree,
		.thread_fd = -1,
		.root = SOURCE_NONE,
	};

	tree->number = number;
	tree->root_share_path = bh_format("/%u/root", number);
	tree->namespace_fd = -1;
	if (namespace_run(build, &assembly, err) < 0) {
		tree_withdraw(tree, vm);
		return bh_err_result(err);
	}
	assembly_describe(&assembly);
	*out = bh_take(&tree);
	return 0;
}

Oci__Spec *tree_new_bare_spec(void)
{
	Oci__Spec *spec = bh_message_new(&oci__spec__descriptor);

	spec->linux_ = bh_message_new(&oci__linux__descriptor);
	spec->root = bh_message_new(&oci__root__descriptor);
	spec->process = bh_message_new(&oci__process__descriptor);
	spec->process->cwd = bh_strdup("/");
	return spec;
}

bool tree_withdraw(const struct tree *tree, struct vm *vm)
{
	bh_auto(bh_freep) char *folder = bh_format("/%u", tree->number);

	share_remove_folder(vm, tree->root_share_path);
	for (size_t i = 0; i < tree->part_count; i++)
		share_remove_folder(vm, tree->parts[i].path);
	return share_remove_folder(vm, folder);
}

void tree_free(struct tree *tree)
{
	if (!tree)
		return;
	for (size_t i = 0; i < tree->mount_count; i++) {
		bh_message_free(tree->mounts[i].message);
		free(tree->mounts[i].host_path);
		bh_closep(&tree->mounts[i].socket_fd);
	}
	for (size_t i = 0; i < tree->part_count; i++) {
		free(tree->parts[i].path);
		bh_closep(&tree->parts[i].fd);
	}
	free(tree->parts);
	free(tree->mounts);
	free(tree->root_share_path);
	bh_closep(&tree->namespace_fd);
	free(tree);
}
