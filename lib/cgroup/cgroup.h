/*
 * The host's cgroup for a sandbox's processes: on v1, hybrid or v2, made by cgroupfs or by systemd.
 * Thread-safe.
 */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "cgroup/cgroup.pb-c.h"
#include "oci/oci.pb-c.h"

struct cgroup_config {
	/* linux.cgroupsPath: absolute, relative to ours, or systemd's "slice:prefix:name". */
	const char *path;
	const char *id; /* with no path, the cgroup is named after it */
	bool systemd;
};

struct cgroup;

/*
 * Decides where the cgroup will be, and makes nothing yet. A cgroup that holds processes is
 * refused. With no path and no right to make a cgroup, the result has no controller, and
 * cgroup_add does nothing.
 */
int cgroup_plan(const struct cgroup_config *config, struct cgroup **out, struct bh_err *err);

/* Frees the object, and leaves the cgroup in place. */
void cgroup_free(struct cgroup *cgroup);
BH_DEFINE_AUTO(struct cgroup *, cgroup_free)

/*
 * Returns what cgroup_remove needs. Save it before the first cgroup_add, so that no crash leaks a
 * cgroup.
 */
const Cgroup__Record *cgroup_record(const struct cgroup *cgroup);

/* Returns the lowest memory limit of the cgroups above it, such as a pod's, or UINT64_MAX. */
uint64_t cgroup_memory_ceiling(const struct cgroup *cgroup);

/* Returns the list of CPUs that the cgroups above it allow, or NULL. The caller frees it. */
char *cgroup_available_cpus(const struct cgroup *cgroup);

/*
 * Moves a process into the cgroup, which the first call makes. systemd removes it once it is empty.
 */
int cgroup_add(struct cgroup *cgroup, pid_t pid, struct bh_err *err);

/*
 * Moves every process into another cgroup, which has been made. Then the two objects trade places.
 */
int cgroup_move(struct cgroup *cgroup, struct cgroup *to, struct bh_err *err);

/* These need a cgroup_add first. A controller has its v2 name. */
bool cgroup_has(struct cgroup *cgroup, const char *controller);
int cgroup_set(struct cgroup *cgroup, const Oci__Resources *limits, struct bh_err *err);

/*
 * Has the kernel kill a process that is made for the purpose, for lack of memory, so that whoever
 * watches the cgroup sees an OOM kill. No other process is at risk.
 */
int cgroup_stage_oom(struct cgroup *cgroup, struct bh_err *err);

/* Whether the kernel has killed a process here for lack of memory. Staged kills do not count. */
bool cgroup_ran_out_of_memory(struct cgroup *cgroup);

/* Sets oom_score_adj for the processes that are in it now, as far as we are allowed to. */
void cgroup_set_oom_score(struct cgroup *cgroup, int adjustment);

/* Kills what is left, and removes what we made. It may be repeated. record may be NULL. */
int cgroup_remove(const Cgroup__Record *record, struct bh_err *err);

/* Whether /sys/fs/cgroup is v2 alone. */
bool cgroup_is_unified(void);
