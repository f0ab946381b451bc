#include <fnmatch.h>
#include <limits.h>

#include "base/log.h"
#include "oci/check.h"
#include "oci/names.h"

/* To the system calls that set an id, the largest means "keep the one that you have": root. */
#define ID_MAX (UINT32_MAX - 1)

static int check_user(const Oci__User *user, struct bh_err *err)
{
	if (check_range(user->uid, 0, ID_MAX, "process.user.uid", err) < 0 ||
	    check_range(user->gid, 0, ID_MAX, "process.user.gid", err) < 0 ||
	    check_range(user->umask, 0, 0777, "process.user.umask", err) < 0)
		return bh_err_result(err);
	if (user->n_additional_gids > NGROUPS_MAX)
		return bh_refuse(err, E2BIG, "process.user.additionalGids: more than %d groups",
				 NGROUPS_MAX);
	for (size_t i = 0; i < user->n_additional_gids; i++)
		if (check_range(user->additional_gids[i], 0, ID_MAX, "process.user.additionalGids",
				err) < 0)
			return bh_err_result(err);
	return 0;
}

static int check_command(const Oci__Process *process, struct bh_err *err)
{
	if (!process->cwd || !*process->cwd)
		return bh_refuse(err, EINVAL, "process.cwd: Cwd property must not be empty");
	if (!is_absolute(process->cwd))
		return bh_refuse(err, EINVAL, "process.cwd: Cwd must be an absolute path");
	if (process->n_args == 0)
		return bh_refuse(err, EINVAL, "process.args: args must not be empty");
	/* The value is not quoted: it may be a secret. */
	for (size_t i = 0; i < process->n_env; i++)
		if (*process->env[i] == '=' || !strchr(process->env[i], '='))
			return bh_refuse(
				err, EINVAL,
				"process.env[%zu]: invalid environment variable: expected NAME=VALUE",
				i);
	return 0;
}

static int check_rlimit(const Oci__Rlimit *limit, struct bh_err *err)
{
	if (oci_value_of(oci_rlimits, limit->type) < 0)
		return bh_refuse(err, EINVAL, "wrong rlimit value: %.64s", limit->type ?: "");
	if (limit->soft > limit->hard)
		return bh_refuse(err, EINVAL, "the soft limit of %s is above the hard one",
				 limit->type);
	return 0;
}

/*
 * Drops unknown capabilities with a warning, as the spec asks, so that a newer list works with an
 * older runtime.
 */
static void drop_unknown_capabilities(char **names, size_t *count)
{
	size_t kept = 0;

	for (size_t i = 0; i < *count; i++) {
		if (oci_value_of(oci_capabilities, names[i]) >= 0) {
			names[kept++] = names[i];
			continue;
		}
		bh_warn("ignoring unknown or unavailable capability %.64s", names[i]);
		free(names[i]);
	}
	*count = kept;
}

static bool lists(char *const *names, size_t count, const char *name)
{
	while (count-- > 0)
		if (bh_streq(names[count], name))
			return true;
	return false;
}

/* The kernel makes a capability ambient only if it is both permitted and inheritable. */
static void drop_unraisable_capabilities(Oci__Capabilities *sets)
{
	size_t kept = 0;

	for (size_t i = 0; i < sets->n_ambient; i++) {
		char *name = sets->ambient[i];

		if (lists(sets->permitted, sets->n_permitted, name) &&
		    lists(sets->inheritable, sets->n_inheritable, name)) {
			sets->ambient[kept++] = name;
			continue;
		}
		bh_warn("can't raise ambient capability %s: operation not permitted", name);
		free(name);
	}
	sets->n_ambient = kept;
}

static void prune_capabilities(Oci__Capabilities *sets)
{
	drop_unknown_capabilities(sets->bounding, &sets->n_bounding);
	drop_unknown_capabilities(sets->effective, &sets->n_effective);
	drop_unknown_capabilities(sets->inheritable, &sets->n_inheritable);
	drop_unknown_capabilities(sets->permitted, &sets->n_permitted);
	drop_unknown_capabilities(sets->ambient, &sets->n_ambient);
	drop_unraisable_capabilities(sets);
}

static int check_scheduler(const Oci__Scheduler *s, struct bh_err *err)
{
	int policy = oci_lookup(oci_scheduler_policies, s->policy, "process.scheduler.policy", err);
	bool realtime = policy == SCHED_FIFO || policy == SCHED_RR;

	if (policy < 0 || check_range(s->nice, -20, 19, "process.scheduler.nice", err) < 0 ||
	    check_range(s->priority, realtime, realtime ? 99 : 0, "process.scheduler.priority",
			err) < 0)
		return bh_err_result(err);
	if (policy != SCHED_DEADLINE && (s->runtime || s->deadline || s->period))
		return bh_refuse(
			err, EINVAL,
			"process.scheduler: runtime, deadline and period can only be specified for SCHED_DEADLINE");
	for (size_t i = 0; i < s->n_flags; i++)
		if (oci_lookup(oci_scheduler_flags, s->flags[i], "process.scheduler.flags", err) <
		    0)
			return bh_err_result(err);
	return 0;
}

static int check_scheduling(const Oci__Process *process, struct bh_err *err)
{
	const Oci__CpuAffinity *affinity = process->exec_cpu_affinity;
	const Oci__IoPriority *io = process->io_priority;
	cpu_set_t cpus;

	if (io &&
	    (oci_lookup(oci_ioprio_classes, io->class_, "process.ioPriority.class", err) < 0 ||
	     check_range(io->priority, 0, 7, "process.ioPriority.priority", err) < 0))
		return bh_err_result(err);
	if (affinity && (oci_cpu_list_parse(affinity->initial ?: "", &cpus, err) < 0 ||
			 oci_cpu_list_parse(affinity->final_ ?: "", &cpus, err) < 0))
		return bh_wrap(err, "process.execCPUAffinity");
	return process->scheduler ? check_scheduler(process->scheduler, err) : 0;
}

static bool matches_any(const char *text, const char *const *patterns)
{
	while (*patterns && fnmatch(*patterns, text, 0) != 0)
		patterns++;
	return *patterns;
}

/*
 * Accepts the stock AppArmor profiles and SELinux labels, and refuses any other. The host's
 * security modules cannot see into a guest. The stock ones exist to protect the host's kernel,
 * which the VM does instead, but a profile that someone chose may hold any rule.
 */
static int check_labels(const Oci__Process *process, struct bh_err *err)
{
	static const char *const stock_profiles[] = {
		"",
		"unconfined",
		"docker-default",
		"nerdctl-default",
		"containers-default-*",
		"cri-containerd.apparmor.d",
		"crio-default*",
		NULL,
	};
	static const char *const stock_labels[] = {
		"",
		"*:container_t:*",
		"*:container_init_t:*",
		"*:container_kvm_t:*",
		"*:container_engine_t:*",
		"*:svirt_lxc_net_t:*",
		"*:spc_t:*",
		"*:container_runtime_t:*",
		"*:unconfined_t:*",
		NULL,
	};
	static const char reason[] = "the host's policy cannot confine a process in a VM";

	if (!matches_any(process->apparmor_profile ?: "", stock_profiles))
		return bh_refuse(err, ENOTSUP,
				 "process.apparmorProfile \"%.128s\" is not supported: %s",
				 process->apparmor_profile, reason);
	if (!matches_any(process->selinux_label ?: "", stock_labels))
		return bh_refuse(err, ENOTSUP,
				 "process.selinuxLabel \"%.128s\" is not supported: %s",
				 process->selinux_label, reason);
	return 0;
}

int oci_process_check(Oci__Process *process, struct bh_err *err)
{
	const Oci__ConsoleSize *size = process->console_size;

	if (!process->user)
		process->user = bh_message_new(&oci__user__descriptor);
	if (check_command(process, err) < 0 || check_user(process->user, err) < 0 ||
	    check_range(process->oom_score_adj, -1000, 1000, "process.oomScoreAdj", err) < 0 ||
	    check_scheduling(process, err) < 0 || check_labels(process, err) < 0)
		return bh_err_result(err);
	if (size && check_range(bh_max(size->height, size->width), 0, UINT16_MAX,
				"process.consoleSize", err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < process->n_rlimits; i++)
		if (check_rlimit(process->rlimits[i], err) < 0)
			return bh_wrap(err, "process.rlimits[%zu]", i);
	if (process->capabilities)
		prune_capabilities(process->capabilities);
	return 0;
}
