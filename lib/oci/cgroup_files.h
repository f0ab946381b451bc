/* The spec's resources as runc writes them to a cgroup's files. Host and agent share it. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

struct cgroup_setting {
	char *file; /* its controller is the part before the first dot */
	char *value;
	bool optional;	    /* a kernel that lacks the file has nothing to limit */
	const char *unless; /* a file that takes this one's place if it exists; or NULL */
};

/* Starts as { 0 }. */
struct cgroup_settings {
	struct cgroup_setting *items;
	size_t count;
};

/* Suits bh_auto. */
void cgroup_settings_free(struct cgroup_settings *settings);

/*
 * These append what checked resources set, in the order to write it. As engines expect, a zero
 * sets nothing, and -1 lifts a limit. Device rules are not files, and are left out.
 */
void cgroup_limits_v2(const Oci__Resources *resources, struct cgroup_settings *out);

/* Only what the host limits: memory, CPU and block I/O. */
void cgroup_limits_v1(const Oci__Resources *resources, struct cgroup_settings *out);

int cgroup_setting_write(int dir_fd, const struct cgroup_setting *setting, struct bh_err *err);

/* Translates and writes. The v2 cgroup's controllers must be enabled. resources may be NULL. */
int cgroup_apply_v2(int dir_fd, const Oci__Resources *resources, struct bh_err *err);

/* cpu.shares, 2 to 262144, on cpu.weight's scale of 1 to 10000. */
static inline uint64_t cgroup_cpu_weight(uint64_t shares)
{
	return 1 + (shares - 2) * 9999 / 262142;
}
