#include "agent/container/group.h"

#include <signal.h>
#include <stdio.h>
#include <sys/file.h>

#include "agent/events.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "base/path.h"

#define PROCS_MAX_SIZE (64 * BH_MIB)
#define DIR_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

static int create_parent(struct bh_err *err)
{
	static const char *const files[][2] = {
		{ GROUP_PARENT "/cgroup.subtree_control", "+cpu +cpuset +memory +pids" },
		/* A container is protected from reclaim no further than its parent is. */
		{ GROUP_PARENT "/memory.min", "max" },
		{ GROUP_PARENT "/memory.low", "max" },
	};
	struct bh_err ignored; /* a kernel may be built without it */

	if (mkdir(GROUP_PARENT, 0755) < 0)
		return bh_fail(err, errno, "create %s", GROUP_PARENT);
	bh_write_setting(AT_FDCWD, GROUP_PARENT "/cgroup.pressure", "0", &ignored);
	for (size_t i = 0; i < bh_countof(files); i++)
		if (bh_write_setting(AT_FDCWD, files[i][0], files[i][1], err) < 0)
			return bh_err_result(err);
	return 0;
}

const struct agent_service group_service = { .boot = create_parent };

static char *path_of(const struct group *group)
{
	return bh_format(GROUP_PARENT "/%u", group->container);
}

/* Reads a value from a file of "KEY VALUE" lines, which also clears the file's readiness. */
static uint64_t read_key(const struct bh_watch *watch, const char *key)
{
	char text[256];
	ssize_t size = pread(watch->fd, text, sizeof(text) - 1, 0);

	text[bh_max(size, 0)] = '\0';
	return bh_keyed_number(text, key);
}

bool group_is_populated(const struct group *group)
{
	return read_key(&group->state, "populated");
}

bool group_is_frozen(const struct group *group)
{
	return read_key(&group->state, "frozen");
}

void group_check_oom(struct group *group)
{
	uint64_t kills = read_key(&group->memory, "oom_kill");

	if (kills <= group->oom_kills)
		return;
	group->oom_kills = kills;
	events_post_oom(group->container);
}

static void state_ready(struct bh_watch *watch, uint32_t events)
{
	struct group *group = bh_container_of(watch, struct group, state);

	group->changed(group);
}

static void memory_ready(struct bh_watch *watch, uint32_t events)
{
	group_check_oom(bh_container_of(watch, struct group, memory));
}

static int watch_file(struct group *group, struct bh_watch *watch, const char *name,
		      struct bh_err *err)
{
	watch->fd = openat(group->fd, name, O_RDONLY | O_CLOEXEC);
	if (watch->fd < 0)
		return bh_fail(err, errno, "open %s", name);
	return bh_loop_add(agent_loop, watch, EPOLLPRI | EPOLLET, err);
}

int group_create(struct group *group, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = path_of(group);

	group->fd = -1;
	group->state = (struct bh_watch){ .fd = -1, .ready = state_ready };
	group->memory = (struct bh_watch){ .fd = -1, .ready = memory_ready };
	if (mkdir(path, 0755) == 0 || errno == EEXIST)
		group->fd = open(path, DIR_FLAGS);
	if (group->fd < 0)
		return bh_fail(err, errno, "create a cgroup in the guest");
	if (watch_file(group, &group->state, "cgroup.events", err) < 0)
		return bh_err_result(err);
	return watch_file(group, &group->memory, "memory.events", err);
}

/* Removes a cgroup and those beneath it. Its files go with it, and cannot be unlinked. */
static int remove_tree(int parent_fd, const char *name)
{
	bh_auto(bh_close_dirp) DIR *dir = NULL;
	struct dirent *entry;

	if (unlinkat(parent_fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
		return 0;
	dir = bh_open_dir(parent_fd, name);
	while (dir && (entry = bh_next_entry(dir)))
		if (entry->d_type == DT_DIR)
			remove_tree(dirfd(dir), entry->d_name);
	return unlinkat(parent_fd, name, AT_REMOVEDIR);
}

void group_destroy(struct group *group)
{
	bh_auto(bh_freep) char *path = path_of(group);

	bh_loop_close(agent_loop, &group->state);
	bh_loop_close(agent_loop, &group->memory);
	bh_closep(&group->fd);
	if (remove_tree(AT_FDCWD, path) < 0)
		bh_warn("remove %s: %m", path);
}

int group_delegate(const struct group *group, uid_t uid, struct bh_err *err)
{
	static const char *const files[] = {
		".", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control", "memory.oom.group",
	};

	for (size_t i = 0; i < bh_countof(files); i++)
		if (fchownat(group->fd, files[i], uid, -1, 0) < 0)
			return bh_fail(err, errno, "delegate the cgroup");
	return 0;
}

int group_lock_freezers(void)
{
	int fd = open(GUEST_CGROUP_ROOT, DIR_FLAGS);

	(void)flock(fd, LOCK_EX);
	return fd;
}

int group_freeze(const struct group *group, bool frozen, struct bh_err *err)
{
	bh_auto(bh_closep) __attribute__((unused)) int lock_fd = group_lock_freezers();

	return bh_write_setting(group->fd, "cgroup.freeze", frozen ? "1" : "0", err);
}

void group_for_each_pid(int group_fd, void (*visit)(pid_t pid, void *context), void *context)
{
	bh_auto(bh_close_dirp) DIR *dir = bh_open_dir(group_fd, ".");
	bh_auto(bh_buf_free) struct bh_buf pids = { 0 };
	struct dirent *entry;
	struct bh_err ignored; /* it has just been removed, or it holds only threads */
	char *next;
	pid_t pid;

	bh_read_file(group_fd, "cgroup.procs", PROCS_MAX_SIZE, &pids, &ignored);
	for (next = (char *)bh_buf_text(&pids); (pid = (pid_t)strtol(next, &next, 10)) > 0;)
		visit(pid, context);
	while (dir && (entry = bh_next_entry(dir))) {
		bh_auto(bh_closep) int child_fd =
			entry->d_type == DT_DIR ? openat(group_fd, entry->d_name, DIR_FLAGS) : -1;

		if (child_fd >= 0)
			group_for_each_pid(child_fd, visit, context);
	}
}

static void signal_pid(pid_t pid, void *signal)
{
	kill(pid, *(int *)signal);
}

int group_signal(const struct group *group, int signal, struct bh_err *err)
{
	if (signal == SIGKILL) /* this also catches what is being forked */
		return bh_write_setting(group->fd, "cgroup.kill", "1", err);
	group_for_each_pid(group->fd, signal_pid, &signal);
	return 0;
}

int group_open_home_of(const struct group *group, pid_t pid, struct bh_err *err)
{
	bh_auto(bh_freep) char *file = bh_format("/proc/%d/cgroup", pid), *own = path_of(group);
	bh_auto(bh_buf_free) struct bh_buf text = { 0 };
	bh_auto(bh_freep) char *path = NULL;
	const char *line;
	int fd;

	if (bh_read_file(AT_FDCWD, file, 64 * BH_KIB, &text, err) < 0)
		return bh_err_result(err);
	line = strstr(bh_buf_text(&text), "0::/") ?: "0::/";
	line += strlen("0::");
	path = bh_format(GUEST_CGROUP_ROOT "%.*s", (int)strcspn(line, "\n"), line);
	fd = open(bh_path_within(path, own) ? path : own, DIR_FLAGS);
	return fd < 0 ? bh_fail(err, errno, "open %s", path) : fd;
}
