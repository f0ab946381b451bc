#include "oci/names.h"

#include <ctype.h>
#include <linux/capability.h>
#include <linux/ioprio.h>
#include <linux/mempolicy.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <time.h>

const struct oci_name oci_capabilities[] = {
	OCI_NAME(CAP_CHOWN),
	OCI_NAME(CAP_DAC_OVERRIDE),
	OCI_NAME(CAP_DAC_READ_SEARCH),
	OCI_NAME(CAP_FOWNER),
	OCI_NAME(CAP_FSETID),
	OCI_NAME(CAP_KILL),
	OCI_NAME(CAP_SETGID),
	OCI_NAME(CAP_SETUID),
	OCI_NAME(CAP_SETPCAP),
	OCI_NAME(CAP_LINUX_IMMUTABLE),
	OCI_NAME(CAP_NET_BIND_SERVICE),
	OCI_NAME(CAP_NET_BROADCAST),
	OCI_NAME(CAP_NET_ADMIN),
	OCI_NAME(CAP_NET_RAW),
	OCI_NAME(CAP_IPC_LOCK),
	OCI_NAME(CAP_IPC_OWNER),
	OCI_NAME(CAP_SYS_MODULE),
	OCI_NAME(CAP_SYS_RAWIO),
	OCI_NAME(CAP_SYS_CHROOT),
	OCI_NAME(CAP_SYS_PTRACE),
	OCI_NAME(CAP_SYS_PACCT),
	OCI_NAME(CAP_SYS_ADMIN),
	OCI_NAME(CAP_SYS_BOOT),
	OCI_NAME(CAP_SYS_NICE),
	OCI_NAME(CAP_SYS_RESOURCE),
	OCI_NAME(CAP_SYS_TIME),
	OCI_NAME(CAP_SYS_TTY_CONFIG),
	OCI_NAME(CAP_MKNOD),
	OCI_NAME(CAP_LEASE),
	OCI_NAME(CAP_AUDIT_WRITE),
	OCI_NAME(CAP_AUDIT_CONTROL),
	OCI_NAME(CAP_SETFCAP),
	OCI_NAME(CAP_MAC_OVERRIDE),
	OCI_NAME(CAP_MAC_ADMIN),
	OCI_NAME(CAP_SYSLOG),
	OCI_NAME(CAP_WAKE_ALARM),
	OCI_NAME(CAP_BLOCK_SUSPEND),
	OCI_NAME(CAP_AUDIT_READ),
	OCI_NAME(CAP_PERFMON),
	OCI_NAME(CAP_BPF),
	OCI_NAME(CAP_CHECKPOINT_RESTORE),
	{ 0 },
};

const struct oci_name oci_rlimits[] = {
	OCI_NAME(RLIMIT_CPU),
	OCI_NAME(RLIMIT_FSIZE),
	OCI_NAME(RLIMIT_DATA),
	OCI_NAME(RLIMIT_STACK),
	OCI_NAME(RLIMIT_CORE),
	OCI_NAME(RLIMIT_RSS),
	OCI_NAME(RLIMIT_NPROC),
	OCI_NAME(RLIMIT_NOFILE),
	OCI_NAME(RLIMIT_MEMLOCK),
	OCI_NAME(RLIMIT_AS),
	OCI_NAME(RLIMIT_LOCKS),
	OCI_NAME(RLIMIT_SIGPENDING),
	OCI_NAME(RLIMIT_MSGQUEUE),
	OCI_NAME(RLIMIT_NICE),
	OCI_NAME(RLIMIT_RTPRIO),
	OCI_NAME(RLIMIT_RTTIME),
	{ 0 },
};

const struct oci_name oci_namespaces[] = {
	{ "cgroup", CLONE_NEWCGROUP }, { "ipc", CLONE_NEWIPC }, { "mount", CLONE_NEWNS },
	{ "network", CLONE_NEWNET },   { "pid", CLONE_NEWPID }, { "time", CLONE_NEWTIME },
	{ "user", CLONE_NEWUSER },     { "uts", CLONE_NEWUTS }, { 0 },
};

const struct oci_name oci_namespace_files[] = {
	{ "cgroup", CLONE_NEWCGROUP }, { "ipc", CLONE_NEWIPC }, { "mnt", CLONE_NEWNS },
	{ "net", CLONE_NEWNET },       { "pid", CLONE_NEWPID }, { "time", CLONE_NEWTIME },
	{ "user", CLONE_NEWUSER },     { "uts", CLONE_NEWUTS }, { 0 },
};

const struct oci_name oci_propagations[] = {
	{ "private", MS_PRIVATE },
	{ "rprivate", MS_PRIVATE | MS_REC },
	{ "shared", MS_SHARED },
	{ "rshared", MS_SHARED | MS_REC },
	{ "slave", MS_SLAVE },
	{ "rslave", MS_SLAVE | MS_REC },
	{ "unbindable", MS_UNBINDABLE },
	{ "runbindable", MS_UNBINDABLE | MS_REC },
	{ 0 },
};

/* The spec also names SCHED_ISO, which Linux never implemented. */
const struct oci_name oci_scheduler_policies[] = {
	OCI_NAME(SCHED_OTHER),
	OCI_NAME(SCHED_FIFO),
	OCI_NAME(SCHED_RR),
	OCI_NAME(SCHED_BATCH),
	OCI_NAME(SCHED_IDLE),
	OCI_NAME(SCHED_DEADLINE),
	{ 0 },
};

const struct oci_name oci_scheduler_flags[] = {
	OCI_NAME(SCHED_FLAG_RESET_ON_FORK),  OCI_NAME(SCHED_FLAG_RECLAIM),
	OCI_NAME(SCHED_FLAG_DL_OVERRUN),     OCI_NAME(SCHED_FLAG_KEEP_POLICY),
	OCI_NAME(SCHED_FLAG_KEEP_PARAMS),    OCI_NAME(SCHED_FLAG_UTIL_CLAMP_MIN),
	OCI_NAME(SCHED_FLAG_UTIL_CLAMP_MAX), { 0 },
};

const struct oci_name oci_ioprio_classes[] = {
	OCI_NAME(IOPRIO_CLASS_RT),
	OCI_NAME(IOPRIO_CLASS_BE),
	OCI_NAME(IOPRIO_CLASS_IDLE),
	{ 0 },
};

const struct oci_name oci_personalities[] = {
	{ "LINUX", PER_LINUX },
	{ "LINUX32", PER_LINUX32 },
	{ 0 },
};

const struct oci_name oci_memory_policy_modes[] = {
	OCI_NAME(MPOL_DEFAULT),
	OCI_NAME(MPOL_PREFERRED),
	OCI_NAME(MPOL_BIND),
	OCI_NAME(MPOL_INTERLEAVE),
	OCI_NAME(MPOL_LOCAL),
	OCI_NAME(MPOL_PREFERRED_MANY),
	{ "MPOL_WEIGHTED_INTERLEAVE", 6 }, /* Linux 6.9, newer than some headers */
	{ 0 },
};

const struct oci_name oci_memory_policy_flags[] = {
	OCI_NAME(MPOL_F_NUMA_BALANCING),
	OCI_NAME(MPOL_F_RELATIVE_NODES),
	OCI_NAME(MPOL_F_STATIC_NODES),
	{ 0 },
};

const struct oci_name oci_clocks[] = {
	{ "monotonic", CLOCK_MONOTONIC },
	{ "boottime", CLOCK_BOOTTIME },
	{ 0 },
};

int oci_value_of(const struct oci_name *table, const char *name)
{
	for (; table->name; table++)
		if (bh_streq(table->name, name))
			return table->value;
	return -1;
}

const char *oci_name_of(const struct oci_name *table, int value)
{
	while (table->name && table->value != value)
		table++;
	return table->name;
}

int oci_lookup(const struct oci_name *table, const char *name, const char *field,
	       struct bh_err *err)
{
	int value = oci_value_of(table, name);

	return value >= 0
		       ? value
		       : bh_refuse(err, EINVAL, "%s: unknown value \"%.64s\"", field, name ?: "");
}

/* Reads the digits at *text and moves past them. -1 if there are none, or they exceed max. */
static int read_number(const char **text, int max)
{
	unsigned long number;
	char *end;

	if (!isdigit((unsigned char)**text))
		return -1;
	number = strtoul(*text, &end, 10);
	*text = end;
	return number > (unsigned long)max ? -1 : (int)number;
}

/* The real-time signals, as glibc and Go number them, whatever library the container has. */
enum {
	FIRST_REALTIME = 34,
	LAST_REALTIME = 64
};

static int realtime_signal(const char *name)
{
	bool upward = strncasecmp(name, "RTMIN", 5) == 0;
	int offset = 0;

	if (!upward && strncasecmp(name, "RTMAX", 5) != 0)
		return -1;
	name += 5;
	if (*name == (upward ? '+' : '-')) {
		name++;
		offset = read_number(&name, LAST_REALTIME - FIRST_REALTIME);
	}
	if (offset < 0 || *name)
		return -1;
	return upward ? FIRST_REALTIME + offset : LAST_REALTIME - offset;
}

static int named_signal(const char *name)
{
	static const struct oci_name aliases[] = { { "CLD", SIGCHLD },
						   { "IO", SIGIO },
						   { "IOT", SIGABRT } };

	if (strncasecmp(name, "SIG", 3) == 0)
		name += 3;
	for (int number = 1; number <= SIGSYS; number++)
		if (sigabbrev_np(number) && strcasecmp(name, sigabbrev_np(number)) == 0)
			return number;
	for (size_t i = 0; i < bh_countof(aliases); i++)
		if (strcasecmp(name, aliases[i].name) == 0)
			return aliases[i].value;
	return realtime_signal(name);
}

int oci_signal_parse(const char *text, struct bh_err *err)
{
	const char *rest = text;
	int number = read_number(&rest, LAST_REALTIME);

	if (number < 0 || *rest)
		number = named_signal(text);
	return number >= 0 ? number : bh_refuse(err, EINVAL, "unknown signal \"%s\"", text);
}

int oci_cpu_list_parse(const char *text, cpu_set_t *out, struct bh_err *err)
{
	static const char separators[] = ", \t\n";
	const char *next = text;

	CPU_ZERO(out);
	while (*(next += strspn(next, separators))) {
		int first = read_number(&next, CPU_SETSIZE - 1), last = first;

		if (*next == '-') {
			next++;
			last = read_number(&next, CPU_SETSIZE - 1);
		}
		if (first < 0 || last < first || !strchr(separators, *next))
			return bh_refuse(
				err, EINVAL,
				"\"%.64s\" is not a list such as 0-3,7 of numbers below %d", text,
				CPU_SETSIZE);
		while (first <= last)
			CPU_SET(first++, out);
	}
	return 0;
}
