#include "oci/seccomp.h"

#include <ctype.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <seccomp.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/file.h"
#include "oci/seccomp_cache.h"

#define ARGUMENT_COUNT 6
#define ERRNO_MAX 4095
#define X32_SYSCALL_BIT 0x40000000

/* libseccomp's time grows faster than the number of rules. Docker's profile has about 400. */
#define RULES_MAX 4096

/* An action's low 16 bits are its data, and are left out here. */
const struct oci_name oci_seccomp_actions[] = {
	{ "SCMP_ACT_ALLOW", SCMP_ACT_ALLOW >> 16 },
	{ "SCMP_ACT_ERRNO", SCMP_ACT_ERRNO(0) >> 16 },
	{ "SCMP_ACT_KILL", SCMP_ACT_KILL >> 16 },
	{ "SCMP_ACT_KILL_PROCESS", SCMP_ACT_KILL_PROCESS >> 16 },
	{ "SCMP_ACT_KILL_THREAD", SCMP_ACT_KILL_THREAD >> 16 },
	{ "SCMP_ACT_LOG", SCMP_ACT_LOG >> 16 },
	{ "SCMP_ACT_TRACE", SCMP_ACT_TRACE(0) >> 16 },
	{ "SCMP_ACT_TRAP", SCMP_ACT_TRAP >> 16 },
	{ 0 },
};

const struct oci_name oci_seccomp_operators[] = {
	OCI_NAME(SCMP_CMP_EQ), OCI_NAME(SCMP_CMP_GE),
	OCI_NAME(SCMP_CMP_GT), OCI_NAME(SCMP_CMP_LE),
	OCI_NAME(SCMP_CMP_LT), OCI_NAME(SCMP_CMP_MASKED_EQ),
	OCI_NAME(SCMP_CMP_NE), { 0 },
};

const struct oci_name oci_seccomp_flags[] = {
	OCI_NAME(SECCOMP_FILTER_FLAG_TSYNC),
	OCI_NAME(SECCOMP_FILTER_FLAG_LOG),
	OCI_NAME(SECCOMP_FILTER_FLAG_SPEC_ALLOW),
	{ 0 },
};

static void releasep(scmp_filter_ctx *filter)
{
	if (*filter)
		seccomp_release(*filter);
}

/* Parses an action. errno_ret is NULL if the profile gives none. */
static int parse_action(const char *name, const uint32_t *errno_ret, uint32_t *out,
			struct bh_err *err)
{
	int kind;

	if (bh_streq(name, "SCMP_ACT_NOTIFY"))
		return bh_refuse(
			err, ENOTSUP,
			"SCMP_ACT_NOTIFY is not supported: a listener on the host cannot serve a process in a VM");
	kind = oci_lookup(oci_seccomp_actions, name, "action", err);
	if (kind < 0)
		return kind;
	*out = (uint32_t)kind << 16;
	if (*out != SCMP_ACT_ERRNO(0) && *out != SCMP_ACT_TRACE(0))
		return 0;
	if (errno_ret && *errno_ret >= (*out == SCMP_ACT_ERRNO(0) ? ERRNO_MAX : UINT16_MAX + 1))
		return bh_refuse(err, ERANGE, "errnoRet: %u is out of range", *errno_ret);
	*out |= errno_ret ? *errno_ret : EPERM;
	return 0;
}

/* Returns libseccomp's token for a name such as "SCMP_ARCH_X86_64", or 0. */
static uint32_t parse_architecture(const char *name)
{
	bh_auto(bh_freep) char *lower = bh_strdup(bh_skip_prefix(name, "SCMP_ARCH_") ?: "");

	for (char *c = lower; *c; c++)
		*c = (char)tolower((unsigned char)*c);
	return seccomp_arch_resolve_name(lower);
}

static int add_architectures(scmp_filter_ctx filter, const Oci__Seccomp *profile,
			     struct bh_err *err)
{
	for (size_t i = 0; i < profile->n_architectures; i++) {
		const char *name = profile->architectures[i];
		uint32_t token = parse_architecture(name);
		int result;

		if (!token)
			return bh_refuse(err, EINVAL, "architectures: unknown value \"%.64s\"",
					 name);
		result = seccomp_arch_add(filter, token);
		if (result < 0 && result != -EEXIST)
			return bh_fail(err, -result, "architectures: add %s", name);
	}
	return 0;
}

/* Returns how many comparisons make one rule: as in runc, two on one argument are alternatives. */
static int parse_comparisons(const Oci__Syscall *call, struct scmp_arg_cmp *out, struct bh_err *err)
{
	bool repeated = false;
	unsigned seen = 0;

	for (size_t i = 0; i < call->n_args; i++) {
		const Oci__SyscallArg *arg = call->args[i];
		int op = oci_lookup(oci_seccomp_operators, arg->op, "args.op", err);

		if (op < 0)
			return op;
		if (arg->index >= ARGUMENT_COUNT)
			return bh_refuse(err, ERANGE, "args.index: %u is out of range (0 to %d)",
					 arg->index, ARGUMENT_COUNT - 1);
		out[i] = (struct scmp_arg_cmp){ arg->index, op, arg->value, arg->value_two };
		repeated |= (seen >> arg->index) & 1;
		seen |= 1U << arg->index;
	}
	return repeated ? 1 : (int)call->n_args;
}

static int add_rules(scmp_filter_ctx filter, const Oci__Syscall *call, uint32_t default_action,
		     struct bh_err *err)
{
	bh_auto(bh_freep) struct scmp_arg_cmp *comparisons =
		bh_alloc(call->n_args + 1, sizeof(*comparisons));
	int per_rule = parse_comparisons(call, comparisons, err);
	uint32_t action;

	if (per_rule < 0 ||
	    parse_action(call->action, call->has_errno_ret ? &call->errno_ret : NULL, &action,
			 err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < call->n_names && action != default_action; i++) {
		int number = seccomp_syscall_resolve_name(call->names[i]);
		size_t done = 0;

		if (number == __NR_SCMP_ERROR)
			continue;
		do {
			int result = seccomp_rule_add_array(filter, action, number, per_rule,
							    comparisons + done);

			if (result < 0)
				return bh_fail(err, -result, "add a rule for %s", call->names[i]);
			done += per_rule;
		} while (done < call->n_args);
	}
	return 0;
}

/* Makes the system calls of one architecture that are newer than all in the profile fail. */
static void append_enosys_check(const Oci__Seccomp *profile, uint32_t token, struct bh_buf *program)
{
	bool x32 = token == SCMP_ARCH_X32;
	/* x32 passes for x86-64, and only a bit in the call's number tells them apart. */
	uint32_t audit_arch = x32 ? AUDIT_ARCH_X86_64 : token;
	uint32_t abi_bit = audit_arch == AUDIT_ARCH_X86_64 ? X32_SYSCALL_BIT : 0;
	int newest = 0;

	for (size_t i = 0; i < profile->n_syscalls; i++) {
		for (size_t j = 0; j < profile->syscalls[i]->n_names; j++) {
			int number = seccomp_syscall_resolve_name_arch(
				token, profile->syscalls[i]->names[j]);

			newest = bh_max(newest, number);
		}
	}
	const struct sock_filter check[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, audit_arch, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, abi_bit, x32 ? 0 : 2, x32 ? 2 : 0),
		BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, newest, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
	};
	if (newest > 0)
		bh_buf_append(program, check, sizeof(check));
}

/*
 * Makes calls newer than the profile fail with ENOSYS, the only error on which a C library falls
 * back.
 */
static void append_enosys_checks(const Oci__Seccomp *profile, uint32_t default_action,
				 struct bh_buf *program)
{
	uint32_t kind = default_action & SECCOMP_RET_ACTION_FULL;

	if (kind == SCMP_ACT_ALLOW || kind == SCMP_ACT_LOG || kind == SCMP_ACT_TRACE(0) ||
	    default_action == SCMP_ACT_ERRNO(ENOSYS))
		return;
	append_enosys_check(profile, seccomp_arch_native(), program);
	for (size_t i = 0; i < profile->n_architectures; i++) {
		uint32_t token = parse_architecture(profile->architectures[i]);

		if (token != seccomp_arch_native())
			append_enosys_check(profile, token, program);
	}
}

static int export(scmp_filter_ctx filter, struct bh_buf *program, struct bh_err *err)
{
	const size_t max_size = BPF_MAXINSNS * sizeof(struct sock_filter);
	bh_auto(bh_closep) int fd = memfd_create("seccomp", MFD_CLOEXEC);
	int result = fd < 0 ? -errno : seccomp_export_bpf(filter, fd);

	if (result < 0)
		return bh_fail(err, -result, "compile");
	if (program->size + lseek(fd, 0, SEEK_CUR) > max_size)
		return bh_refuse(err, E2BIG,
				 "needs more than the kernel's limit of %d instructions",
				 BPF_MAXINSNS);
	lseek(fd, 0, SEEK_SET);
	return bh_read_fd(fd, max_size, program, err);
}

static size_t count_rules(const Oci__Seccomp *profile)
{
	size_t count = profile->n_architectures;

	for (size_t i = 0; i < profile->n_syscalls; i++)
		count += profile->syscalls[i]->n_names * bh_max(profile->syscalls[i]->n_args, 1);
	return count;
}

static int compile(const Oci__Seccomp *profile, struct bh_buf *program, struct bh_err *err)
{
	const uint32_t *errno_ret =
		profile->has_default_errno_ret ? &profile->default_errno_ret : NULL;
	bh_auto(releasep) scmp_filter_ctx filter = NULL;
	uint32_t default_action;

	if (count_rules(profile) > RULES_MAX)
		return bh_refuse(err, E2BIG, "more than the limit of %d rules", RULES_MAX);
	if (parse_action(profile->default_action, errno_ret, &default_action, err) < 0)
		return bh_wrap(err, "defaultAction");
	filter = seccomp_init(default_action);
	if (!filter)
		return bh_refuse(err, EINVAL, "defaultAction: libseccomp refuses %s",
				 profile->default_action);
	if (add_architectures(filter, profile, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < profile->n_syscalls; i++)
		if (add_rules(filter, profile->syscalls[i], default_action, err) < 0)
			return bh_wrap(err, "syscalls[%zu]", i);
	append_enosys_checks(profile, default_action, program);
	return export(filter, program, err);
}

static int parse_flags(const Oci__Seccomp *profile, uint32_t *flags, struct bh_err *err)
{
	*flags = 0;
	for (size_t i = 0; i < profile->n_flags; i++) {
		int flag = oci_value_of(oci_seccomp_flags, profile->flags[i]);

		if (flag < 0)
			return bh_refuse(err, ENOTSUP, "flags: \"%.64s\" is not supported",
					 profile->flags[i]);
		*flags |= flag;
	}
	return 0;
}

int oci_seccomp_compile(const Oci__Seccomp *profile, const char *cache_dir, struct bh_buf *program,
			uint32_t *flags, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf compiled = { 0 };

	if (parse_flags(profile, flags, err) < 0)
		return bh_wrap(err, "linux.seccomp");
	if (profile->n_syscalls == 0 && bh_streq(profile->default_action ?: "", ""))
		return 0;
	if (cache_dir && seccomp_cache_find(cache_dir, profile, program))
		return 0;
	if (compile(profile, &compiled, err) < 0)
		return bh_wrap(err, "linux.seccomp");
	if (cache_dir)
		seccomp_cache_store(cache_dir, profile, &compiled);
	bh_buf_append(program, compiled.data, compiled.size);
	return 0;
}
