#include "agent/container/attributes.h"

#include <linux/ioprio.h>
#include <stdio.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "oci/names.h"

#define DEFAULT_UMASK 0022

/* sched_setattr(2). The kernel's header for it clashes with the C library's. */
struct scheduler_attributes {
	uint32_t size, policy;
	uint64_t flags;
	int32_t nice;
	uint32_t priority;
	uint64_t runtime_ns, deadline_ns, period_ns;
	uint32_t util_min, util_max;
};

static int combine_flags(const struct oci_name *table, char *const *names, size_t count)
{
	int flags = 0;

	for (size_t i = 0; i < count; i++)
		flags |= oci_value_of(table, names[i]);
	return flags;
}

static int set_oom_score(const Oci__Process *process, struct bh_err *err)
{
	char text[16];

	if (!process->oom_score_adj)
		return 0;
	snprintf(text, sizeof(text), "%d", process->oom_score_adj);
	return bh_write_setting(AT_FDCWD, "/proc/self/oom_score_adj", text, err);
}

static int set_scheduler(const Oci__Scheduler *scheduler, struct bh_err *err)
{
	struct scheduler_attributes attributes = {
		.size = sizeof(attributes),
		.policy = oci_value_of(oci_scheduler_policies, scheduler->policy),
		.flags = combine_flags(oci_scheduler_flags, scheduler->flags, scheduler->n_flags),
		.nice = scheduler->nice,
		.priority = scheduler->priority,
		.runtime_ns = scheduler->runtime,
		.deadline_ns = scheduler->deadline,
		.period_ns = scheduler->period,
	};

	if (syscall(SYS_sched_setattr, 0, &attributes, 0) < 0)
		return bh_fail(err, errno, "set the scheduler to %s", scheduler->policy);
	return 0;
}

static int set_io_priority(const Oci__IoPriority *priority, struct bh_err *err)
{
	int class = oci_value_of(oci_ioprio_classes, priority->class_);

	if (syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0,
		    IOPRIO_PRIO_VALUE(class, priority->priority)) < 0)
		return bh_fail(err, errno, "set the I/O priority");
	return 0;
}

static int set_affinity(const char *list, struct bh_err *err)
{
	cpu_set_t cpus;

	if (!list || !*list)
		return 0;
	if (oci_cpu_list_parse(list, &cpus, err) < 0)
		return bh_wrap(err, "execCPUAffinity");
	if (sched_setaffinity(0, sizeof(cpus), &cpus) < 0)
		return bh_fail(err, errno, "execCPUAffinity: use the guest's CPUs %s", list);
	return 0;
}

static int set_memory_policy(const Oci__MemoryPolicy *policy, struct bh_err *err)
{
	int mode = oci_value_of(oci_memory_policy_modes, policy->mode) |
		   combine_flags(oci_memory_policy_flags, policy->flags, policy->n_flags);
	cpu_set_t nodes;

	if (oci_cpu_list_parse(policy->nodes ?: "", &nodes, err) < 0)
		return bh_wrap(err, "memoryPolicy");
	if (syscall(SYS_set_mempolicy, mode, &nodes, CPU_SETSIZE) < 0)
		return bh_fail(err, errno, "memoryPolicy: set %s in a guest with only node 0",
			       policy->mode);
	return 0;
}

/* Sets the spec's rlimits. With raise_only it only lifts hard limits, and lowers nothing. */
static int set_rlimits(const Oci__Process *process, bool raise_only, struct bh_err *err)
{
	for (size_t i = 0; i < process->n_rlimits; i++) {
		const Oci__Rlimit *wanted = process->rlimits[i];
		int resource = oci_value_of(oci_rlimits, wanted->type);
		struct rlimit limit = { wanted->soft, wanted->hard };

		if (raise_only && getrlimit(resource, &limit) == 0)
			limit.rlim_max = bh_max(limit.rlim_max, wanted->hard);
		if (setrlimit(resource, &limit) < 0)
			return bh_fail(err, errno, "set %s", wanted->type);
	}
	return 0;
}

int attributes_grant(const Oci__Process *process, const Oci__Linux *config, bool is_init,
		     struct bh_err *err)
{
	const Oci__CpuAffinity *affinity = is_init ? NULL : process->exec_cpu_affinity;

	if (set_oom_score(process, err) < 0 || set_rlimits(process, true, err) < 0 ||
	    (process->scheduler && set_scheduler(process->scheduler, err) < 0) ||
	    (process->io_priority && set_io_priority(process->io_priority, err) < 0) ||
	    (config->memory_policy && set_memory_policy(config->memory_policy, err) < 0) ||
	    (affinity && set_affinity(affinity->initial, err) < 0) ||
	    (affinity && set_affinity(affinity->final_, err) < 0))
		return bh_err_result(err);
	if (config->personality &&
	    personality(oci_value_of(oci_personalities, config->personality->domain)) < 0)
		return bh_fail(err, errno, "set the personality");
	return 0;
}

int attributes_restrict(const Oci__Process *process, struct bh_err *err)
{
	umask(process->user->has_umask ? process->user->umask : DEFAULT_UMASK);
	return set_rlimits(process, false, err);
}
