/* The names that the spec and the command line give to the kernel's constants. */
#pragma once

#include <sched.h>

#include "base/err.h"

/* A table ends with a NULL name. No value is negative. */
struct oci_name {
	const char *name;
	int value;
};

/* clang-format off */
#define OCI_NAME(constant) { #constant, constant }
/* clang-format on */

extern const struct oci_name oci_capabilities[];	/* "CAP_CHOWN" */
extern const struct oci_name oci_rlimits[];		/* "RLIMIT_NOFILE" */
extern const struct oci_name oci_namespaces[];		/* "network": CLONE_NEWNET */
extern const struct oci_name oci_namespace_files[];	/* "net", as in /proc/PID/ns */
extern const struct oci_name oci_propagations[];	/* "rslave": MS_SLAVE | MS_REC */
extern const struct oci_name oci_scheduler_policies[];	/* "SCHED_BATCH" */
extern const struct oci_name oci_scheduler_flags[];	/* "SCHED_FLAG_RECLAIM" */
extern const struct oci_name oci_ioprio_classes[];	/* "IOPRIO_CLASS_BE" */
extern const struct oci_name oci_personalities[];	/* "LINUX32": PER_LINUX32 */
extern const struct oci_name oci_memory_policy_modes[]; /* "MPOL_BIND" */
extern const struct oci_name oci_memory_policy_flags[]; /* "MPOL_F_STATIC_NODES" */
extern const struct oci_name oci_clocks[];		/* "boottime", as in timeOffsets */

/* Returns a name's value, or -1 if it is NULL or not in the table. */
int oci_value_of(const struct oci_name *table, const char *name);

/* The same, with an error that names the field that the name came from. */
int oci_lookup(const struct oci_name *table, const char *name, const char *field,
	       struct bh_err *err);

/* Returns a value's name, or NULL if it is not in the table. */
const char *oci_name_of(const struct oci_name *table, int value);

/* Returns the signal that "9", "kill", "SIGKILL" or "RTMIN+3" names, or -EINVAL. */
int oci_signal_parse(const char *text, struct bh_err *err);

/* Reads a list of CPUs or memory nodes, such as "0-3,7". An empty one gives an empty set. */
int oci_cpu_list_parse(const char *text, cpu_set_t *out, struct bh_err *err);
