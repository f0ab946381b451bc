/* A cgroup's directory in one hierarchy. v2 has one hierarchy, and v1 one for each controller. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/err.h"

#define CGROUP_ROOT "/sys/fs/cgroup"
#define HIERARCHIES_MAX 20

struct hierarchy {
	char *controllers; /* as in /proc/self/cgroup: "cpu,cpuacct", or "" for v2 */
	char *mount;
	char *path; /* beneath mount, which it includes */
};

/* Starts as { 0 }. */
struct hierarchies {
	struct hierarchy items[HIERARCHIES_MAX];
	size_t count;
};

/* Finds the mounted hierarchies, each with the path of the caller's own cgroup. */
int hierarchies_find(struct hierarchies *out, struct bh_err *err);
void hierarchies_drop(struct hierarchies *all, size_t index);
void hierarchies_free(struct hierarchies *all);

/* Whether a v1 hierarchy carries the controller. */
bool hierarchy_has(const struct hierarchy *hierarchy, const char *controller);

/* Whether a process would freeze in the directory, which need not exist yet. */
bool hierarchy_is_frozen(const struct hierarchy *hierarchy);

/* Makes the directory and its parents, ready to take processes and limits. It may exist. */
int hierarchy_make(const struct hierarchy *hierarchy, struct bh_err *err);

/* The rest take the directory of any cgroup. */

/* Returns the directory above. The caller frees it. */
char *cgroupfs_parent(const char *dir);

/* Replaces what out holds by the file's text, without the last newline. */
int cgroupfs_read(const char *dir, const char *file, struct bh_buf *out, struct bh_err *err);
int cgroupfs_write(const char *dir, const char *file, const char *text, struct bh_err *err);

/* Whether a file such as cgroup.controllers lists the word. */
bool cgroupfs_lists(const char *dir, const char *file, const char *word);

bool cgroupfs_has_processes(const char *dir);
int cgroupfs_attach(const char *dir, pid_t pid, struct bh_err *err);

/* Kills the processes in the cgroup and beneath it, and removes it. A missing one is a success. */
int cgroupfs_destroy(const char *dir, struct bh_err *err);
