/* The spec's resources as runc writes them to a cgroup's files. Host and agent share it. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

struct cgroup_value {
	char *file; /* its controller is the part before the first dot */
	char *value;
	bool optional;	    /* a kernel that lacks the file has nothing to limit */
	const char *unless; /* a file that takes this one's place if it exists; or NULL */
};

/* Starts as { 0 }. */
struct cgroup_values {
	struct cgroup_value *items;
	size_t count;
};

/* Suits bh_auto. */
void cgroup_values_free(struct cgroup_values *values);

/*
 * Appends the values that checked resources set, in the order to write them. As Docker and Podman
 * expect, a zero sets nothing, and -1 lifts a limit. Device rules are not files, and are left out.
 */
void cgroup_limits_v2(const Oci__Resources *resources, struct cgroup_values *out);

/* The same for cgroup v1, but only for what the host limits: memory, CPU and block I/O. */
void cgroup_limits_v1(const Oci__Resources *resources, struct cgroup_values *out);

int cgroup_value_write(int dir_fd, const struct cgroup_value *value, struct bh_err *err);

/* Writes resources, which may be NULL, to a v2 cgroup whose controllers are enabled. */
int cgroup_apply_v2(int dir_fd, const Oci__Resources *resources, struct bh_err *err);

/* Converts cpu.shares, 2 to 262144, to cpu.weight's scale of 1 to 10000. */
static inline uint64_t cgroup_cpu_weight(uint64_t shares)
{
	return 1 + (shares - 2) * 9999 / 262142;
}
