#include "cgroup/oom.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/process.h"
#include "cgroup/hierarchy.h"

#define VICTIM_TIMEOUT_MS 5000
#define VICTIM_SLACK_BYTES (16 * BH_MIB)
#define MOVE_ROUNDS 100

/* How cgroup.procs lists a process outside our pid namespace, which we cannot move. */
#define FOREIGN_PID "0"

/* Moves every process that it can, and then any that those forked meanwhile. */
static int move_all(const char *from, const char *to, struct bh_err *err)
{
	for (int round = 0; round < MOVE_ROUNDS; round++) {
		bh_auto(bh_buf_free) struct bh_buf list = { 0 };
		bool found = false;
		char *rest, *line;

		if (cgroupfs_read(from, "cgroup.procs", &list, err) < 0)
			return bh_err_result(err);
		rest = (char *)list.data;
		while ((line = strsep(&rest, "\n"))) {
			if (!*line || bh_streq(line, FOREIGN_PID))
				continue;
			if (cgroupfs_write(to, "cgroup.procs", line, err) < 0 && err->code != ESRCH)
				return bh_err_result(err);
			found = true;
		}
		if (!found)
			return 0;
	}
	return bh_refuse(err, EBUSY, "%s does not empty", from);
}

static bool has_foreign_process(const char *dir)
{
	bh_auto(bh_buf_free) struct bh_buf list = { 0 };
	struct bh_err ignored;
	char *rest, *line;

	cgroupfs_read(dir, "cgroup.procs", &list, &ignored);
	rest = (char *)list.data;
	while ((line = strsep(&rest, "\n")))
		if (bh_streq(line, FOREIGN_PID))
			return true;
	return false;
}

/*
 * Joins the cgroup and touches memory until it is killed. Only system calls are safe: the parent
 * has threads.
 */
static _Noreturn void run_victim(int procs_fd, size_t size)
{
	int score_fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
	volatile char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED || write(score_fd, "1000", 4) < 0 || write(procs_fd, "0", 1) < 0)
		_exit(EXIT_FAILURE);
	for (size_t offset = 0; offset < size; offset += 4 * BH_KIB)
		memory[offset] = 1;
	_exit(EXIT_FAILURE);
}

/* Runs a process that outgrows limit_bytes, alone in dir. */
static int provoke_oom_kill(const char *dir, uint64_t limit_bytes, struct bh_err *err)
{
	bh_auto(bh_freep) char *procs = bh_format("%s/cgroup.procs", dir);
	bh_auto(bh_closep) int procs_fd = open(procs, O_WRONLY | O_CLOEXEC);
	bh_auto(bh_closep) int pidfd = -1;
	pid_t pid = procs_fd < 0 ? -errno : bh_clone(0, &pidfd);
	bool late;

	if (pid < 0)
		return bh_fail(err, -pid, "start a process in %s", dir);
	if (pid == 0)
		run_victim(procs_fd, limit_bytes + VICTIM_SLACK_BYTES);
	late = bh_process_await(pidfd, VICTIM_TIMEOUT_MS) < 0;
	bh_process_signal(pidfd, SIGKILL);
	if (bh_process_reap(pidfd) == EXIT_FAILURE || late)
		return bh_refuse(err, EAGAIN,
				 "the kernel did not kill a process over the limit of %s", dir);
	return 0;
}

/* Restores a file's value after a step that gave result, and keeps the first error. */
static int undo(int result, const char *dir, const char *file, const char *text, struct bh_err *err)
{
	struct bh_err later;

	if (result == 0)
		return cgroupfs_write(dir, file, text, err);
	cgroupfs_write(dir, file, text, &later);
	return result;
}

/*
 * Provokes a kill by lowering the limit to what is in use, with swapping off to spare the guest's
 * RAM.
 */
static int provoke_in_place(const char *dir, const char *limit_file, const char *usage_file,
			    const char *swap_file, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf swap = { 0 }, limit = { 0 }, usage = { 0 };
	int result;

	if (cgroupfs_read(dir, swap_file, &swap, err) < 0 ||
	    cgroupfs_read(dir, limit_file, &limit, err) < 0 ||
	    cgroupfs_read(dir, usage_file, &usage, err) < 0 ||
	    cgroupfs_write(dir, swap_file, "0", err) < 0)
		return bh_err_result(err);
	result = cgroupfs_write(dir, limit_file, bh_buf_text(&usage), err);
	if (result == 0)
		result = provoke_oom_kill(dir, strtoull(bh_buf_text(&usage), NULL, 10), err);
	result = undo(result, dir, limit_file, bh_buf_text(&limit), err);
	return undo(result, dir, swap_file, bh_buf_text(&swap), err);
}

static int provoke_v1(const char *dir, struct bh_err *err)
{
	return provoke_in_place(dir, "memory.limit_in_bytes", "memory.usage_in_bytes",
				"memory.swappiness", err);
}

static int provoke_v2_in_place(const char *dir, struct bh_err *err)
{
	return provoke_in_place(dir, "memory.max", "memory.current", "memory.swap.max", err);
}

static int provoke_v2(const char *dir, struct bh_err *err)
{
	bh_auto(bh_freep) char *child = bh_format("%s/oom", dir);
	int result;

	if (cgroupfs_write(dir, "cgroup.subtree_control", "+memory", err) < 0)
		return bh_err_result(err);
	result = mkdir(child, 0755) < 0 ? bh_fail(err, errno, "mkdir %s", child) : 0;
	if (result == 0) {
		cgroupfs_write(child, "memory.swap.max", "0", err); /* absent without swap */
		result = cgroupfs_write(child, "memory.max", "0", err);
	}
	if (result == 0)
		result = provoke_oom_kill(child, 0, err);
	rmdir(child);
	return undo(result, dir, "cgroup.subtree_control", "-memory", err);
}

/* Runs stage on dir while its processes wait in the holding cgroup. */
static int with_processes_moved_out(const char *dir, const char *holding,
				    int (*stage)(const char *, struct bh_err *), struct bh_err *err)
{
	struct bh_err later;
	int result;

	if (mkdir(holding, 0755) < 0)
		return bh_fail(err, errno, "mkdir %s", holding);
	result = move_all(dir, holding, err);
	if (result == 0)
		result = stage(dir, err);
	if (move_all(holding, dir, result < 0 ? &later : err) < 0)
		result = bh_err_result(err);
	rmdir(holding);
	return result;
}

char *oom_holding_cgroup(const char *dir)
{
	return bh_format("%s.oom", dir);
}

/*
 * v1 tells a cgroup's watchers only when it is that cgroup's own limit that is hit. So its
 * processes wait in a sibling, out of the killer's reach. Their memory stays charged where it was.
 */
int oom_stage_v1(const char *dir, struct bh_err *err)
{
	bh_auto(bh_freep) char *holding = oom_holding_cgroup(dir);

	return with_processes_moved_out(dir, holding, provoke_v1, err);
}

/*
 * v2 counts a child's OOM kills in its parent. A parent may hold no process while its children have
 * memory limits, so the processes wait in a second child.
 *
 * Before Linux 6.12, KVM adds a kernel thread that only the first pid namespace can move. The
 * others then wait in a sibling, as for v1. The thread keeps systemd from taking the cgroup for
 * empty.
 */
int oom_stage_v2(const char *dir, struct bh_err *err)
{
	bh_auto(bh_freep) char *sibling = oom_holding_cgroup(dir);
	bh_auto(bh_freep) char *child = bh_format("%s/shelter", dir);

	if (has_foreign_process(dir))
		return with_processes_moved_out(dir, sibling, provoke_v2_in_place, err);
	return with_processes_moved_out(dir, child, provoke_v2, err);
}
