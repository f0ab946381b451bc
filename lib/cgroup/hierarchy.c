#include "cgroup/hierarchy.h"

#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "cgroup/cgroup.h"

#define DESTROY_TIMEOUT_MS 10000

static bool is_mounted(const char *path, long magic)
{
	struct statfs info;

	return statfs(path, &info) == 0 && info.f_type == magic;
}

bool cgroup_is_unified(void)
{
	return is_mounted(CGROUP_ROOT, CGROUP2_SUPER_MAGIC);
}

static bool has_word(const char *list, const char *word)
{
	while (*(list += strspn(list, ", \n"))) {
		size_t length = strcspn(list, ", \n");

		if (length == strlen(word) && strncmp(list, word, length) == 0)
			return true;
		list += length;
	}
	return false;
}

/*
 * Finds a hierarchy's mount point by its usual name, because mountinfo is slow to read on a busy
 * node.
 */
static char *find_mount(const char *controllers)
{
	const char *name = bh_skip_prefix(controllers, "name=") ?: controllers;
	bh_auto(bh_freep) char *mount = NULL;

	if (!*controllers && cgroup_is_unified())
		return bh_strdup(CGROUP_ROOT);
	mount = bh_format(CGROUP_ROOT "/%s", *name ? name : "unified");
	return is_mounted(mount, *name ? CGROUP_SUPER_MAGIC : CGROUP2_SUPER_MAGIC) ? bh_take(&mount)
										   : NULL;
}

/*
 * Returns the directory of our own cgroup. In a container the mount may start at that cgroup,
 * though the kernel gives its whole path.
 */
static char *own_path(const char *mount, const char *own)
{
	bh_auto(bh_freep) char *path = bh_format("%s%s", mount, own);

	if (bh_streq(own, "/") || bh_skip_prefix(own, "/..") || access(path, F_OK) < 0)
		return bh_strdup(mount);
	return bh_take(&path);
}

int hierarchies_find(struct hierarchies *out, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	char *rest, *line;

	if (bh_read_file(AT_FDCWD, "/proc/self/cgroup", BH_MIB, &text, err) < 0)
		return err->code == ENOENT ? 0 : bh_err_result(err);
	rest = (char *)text.data;
	while (out->count < HIERARCHIES_MAX && (line = strsep(&rest, "\n"))) {
		char *controllers, *mount;

		strsep(&line, ":");
		controllers = strsep(&line, ":");
		mount = line ? find_mount(controllers) : NULL;
		if (mount)
			out->items[out->count++] =
				(struct hierarchy){ bh_strdup(controllers), mount,
						    own_path(mount, line) };
	}
	return 0;
}

void hierarchies_drop(struct hierarchies *all, size_t index)
{
	free(all->items[index].controllers);
	free(all->items[index].mount);
	free(all->items[index].path);
	all->items[index] = all->items[--all->count];
}

void hierarchies_free(struct hierarchies *all)
{
	while (all->count)
		hierarchies_drop(all, 0);
}

bool hierarchy_has(const struct hierarchy *hierarchy, const char *controller)
{
	return has_word(hierarchy->controllers, controller);
}

/* Copies a cpuset's value from its parent. A new v1 cpuset is empty, and so accepts no process. */
static int inherit(const char *mount, const char *dir, const char *file, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf value = { 0 };
	bh_auto(bh_freep) char *parent = cgroupfs_parent(dir);

	if (cgroupfs_read(dir, file, &value, err) < 0)
		return bh_err_result(err);
	if (value.size || bh_streq(dir, mount))
		return 0;
	if (inherit(mount, parent, file, err) < 0 || cgroupfs_read(parent, file, &value, err) < 0)
		return bh_err_result(err);
	return cgroupfs_write(dir, file, bh_buf_text(&value), err);
}

/* Gives a v2 cgroup the controller, through every cgroup above it. */
static int enable(const char *mount, const char *dir, const char *controller, struct bh_err *err)
{
	bh_auto(bh_freep) char *parent = cgroupfs_parent(dir);
	bh_auto(bh_freep) char *request = bh_format("+%s", controller);

	if (bh_streq(dir, mount) || cgroupfs_lists(dir, "cgroup.controllers", controller))
		return 0;
	if (enable(mount, parent, controller, err) < 0)
		return bh_err_result(err);
	return cgroupfs_write(parent, "cgroup.subtree_control", request, err);
}

/* Enables the controllers that it can. One that is missing matters only once a limit needs it. */
static void enable_controllers(const struct hierarchy *h)
{
	static const char *const wanted[] = { "memory", "io", "cpu", "cpuset", "pids" };
	struct bh_err err;

	/*
	 * EBUSY: a parent holds processes. It would still accept the last three, and so become the
	 * root of a threaded tree, in which our cgroup could hold none.
	 */
	for (size_t i = 0; i < bh_countof(wanted); i++)
		if (enable(h->mount, h->path, wanted[i], &err) == -EBUSY)
			return;
}

int hierarchy_make(const struct hierarchy *h, struct bh_err *err)
{
	if (bh_make_dirs(h->path, 0755, err) < 0)
		return bh_err_result(err);
	if (bh_streq(h->mount, CGROUP_ROOT))
		enable_controllers(h);
	if (!hierarchy_has(h, "cpuset"))
		return 0;
	if (inherit(h->mount, h->path, "cpuset.cpus", err) < 0)
		return bh_err_result(err);
	return inherit(h->mount, h->path, "cpuset.mems", err);
}

char *cgroupfs_parent(const char *dir)
{
	return bh_format("%.*s", (int)(strrchr(dir, '/') - dir), dir);
}

int cgroupfs_read(const char *dir, const char *file, struct bh_buf *out, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", dir, file);

	bh_buf_free(out);
	if (bh_read_file(AT_FDCWD, path, 32 * BH_MIB, out, err) < 0)
		return bh_err_result(err);
	if (out->size && out->data[out->size - 1] == '\n')
		out->data[--out->size] = '\0';
	return 0;
}

int cgroupfs_write(const char *dir, const char *file, const char *text, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/%s", dir, file);

	return bh_write_setting(AT_FDCWD, path, text, err);
}

bool cgroupfs_lists(const char *dir, const char *file, const char *word)
{
	bh_auto(bh_buf_free) struct bh_buf list = { 0 };
	struct bh_err err;

	return cgroupfs_read(dir, file, &list, &err) == 0 && has_word(bh_buf_text(&list), word);
}

bool cgroupfs_has_processes(const char *dir)
{
	bh_auto(bh_buf_free) struct bh_buf list = { 0 };
	struct bh_err err;

	return cgroupfs_read(dir, "cgroup.procs", &list, &err) == 0 && list.size > 0;
}

int cgroupfs_attach(const char *dir, pid_t pid, struct bh_err *err)
{
	bh_auto(bh_freep) char *text = bh_format("%d", pid);

	return cgroupfs_write(dir, "cgroup.procs", text, err);
}

static void kill_members(const char *dir)
{
	bh_auto(bh_buf_free) struct bh_buf list = { 0 };
	struct bh_err err;
	char *rest, *line;

	if (cgroupfs_write(dir, "cgroup.kill", "1", &err) == 0 ||
	    cgroupfs_read(dir, "cgroup.procs", &list, &err) < 0)
		return;
	rest = (char *)list.data;
	while ((line = strsep(&rest, "\n"))) {
		pid_t pid = (pid_t)strtol(line, NULL, 10);

		if (pid > 0) /* 0 is a process outside our pid namespace */
			kill(pid, SIGKILL);
	}
}

/* Tries once to remove a cgroup, and kills whatever is in the way. Returns 0 or -errno. */
static int try_destroy(const char *dir)
{
	bh_auto(bh_close_dirp) DIR *children = NULL;
	struct dirent *entry;

	/* On a read-only mount, even a missing directory gives EROFS. */
	if (access(dir, F_OK) < 0 || rmdir(dir) == 0 || errno == ENOENT)
		return 0;
	if (errno != EBUSY)
		return -errno;
	kill_members(dir);
	children = bh_open_dir(AT_FDCWD, dir);
	while (children && (entry = bh_next_entry(children))) {
		bh_auto(bh_freep) char *child = bh_format("%s/%s", dir, entry->d_name);

		if (entry->d_type == DT_DIR)
			try_destroy(child);
	}
	return -EBUSY;
}

int cgroupfs_destroy(const char *dir, struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(DESTROY_TIMEOUT_MS);
	useconds_t pause_us = 100;
	int result;

	/* v1 has no event for a cgroup that empties. */
	while ((result = try_destroy(dir)) == -EBUSY && bh_left_ms(deadline_ms) > 0) {
		usleep(pause_us);
		pause_us = bh_min(pause_us * 2, 20000);
	}
	return result < 0 ? bh_fail(err, -result, "remove %s", dir) : 0;
}

/* Both files show the effect of the cgroups above too. The root has neither. */
bool hierarchy_is_frozen(const struct hierarchy *hierarchy)
{
	bool v1 = hierarchy_has(hierarchy, "freezer");
	bh_auto(bh_freep) char *dir = bh_strdup(hierarchy->path);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	struct bh_err ignored;

	if (!v1 && *hierarchy->controllers)
		return false;
	for (; strlen(dir) > strlen(hierarchy->mount); *strrchr(dir, '/') = '\0')
		if (cgroupfs_read(dir, v1 ? "freezer.state" : "cgroup.events", &text, &ignored) ==
		    0)
			return v1 ? !bh_streq(bh_buf_text(&text), "THAWED")
				  : bh_keyed_number(bh_buf_text(&text), "frozen");
	return false;
}
