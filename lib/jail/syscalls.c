/* Seccomp allow-lists. */
#include "jail/jail.h"

#include <seccomp.h>
#include <sys/mman.h>

const struct jail_syscall jail_basic_syscalls[] = {
	JAIL_ALLOW(brk),
	JAIL_ALLOW(clock_gettime),
	JAIL_ALLOW(clock_nanosleep),
	JAIL_ALLOW(close),
	JAIL_ALLOW(exit),
	JAIL_ALLOW(exit_group),
	JAIL_ALLOW(futex),
	JAIL_ALLOW(getpid),
	JAIL_ALLOW(getrandom),
	JAIL_ALLOW(gettid),
	JAIL_ALLOW(madvise),
	JAIL_ALLOW_BITS(mmap, 2, PROT_EXEC, 0),
	JAIL_ALLOW_BITS(mprotect, 2, PROT_EXEC, 0),
	JAIL_ALLOW(mremap),
	JAIL_ALLOW(munmap),
	JAIL_ALLOW(restart_syscall),
	JAIL_ALLOW(rt_sigprocmask),
	JAIL_ALLOW(rt_sigreturn),
	JAIL_ALLOW(sched_yield),
	JAIL_ALLOW(write),
#ifdef __SANITIZE_ADDRESS__
	JAIL_ALLOW(sched_getaffinity),
	JAIL_ALLOW(sigaltstack),
#endif
	JAIL_END,
};

const struct jail_syscall jail_thread_syscalls[] = {
	JAIL_ALLOW_BITS(clone, 0, CLONE_THREAD | JAIL_NAMESPACES | CLONE_NEWCGROUP, CLONE_THREAD),
	JAIL_FAIL(clone3, ENOSYS), /* its flags lie in memory, where a filter cannot see them */
	JAIL_ALLOW(rseq),
	JAIL_ALLOW(rt_sigaction),
	JAIL_ALLOW(set_robust_list),
	JAIL_END,
};

static int add_rule(scmp_filter_ctx filter, const struct jail_syscall *call)
{
	uint32_t action = call->fail_with ? SCMP_ACT_ERRNO(call->fail_with) : SCMP_ACT_ALLOW;
	struct scmp_arg_cmp test = { call->argument, SCMP_CMP_MASKED_EQ, call->mask, call->value };

	return seccomp_rule_add_array(filter, action, call->number, call->mask ? 1 : 0, &test);
}

int jail_allow_only(const struct jail_syscall *const *lists, struct bh_err *err)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
	int result = -ENOMEM;

	if (filter)
		result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS);
	for (; *lists; lists++)
		for (const struct jail_syscall *call = *lists; call->number >= 0 && !result; call++)
			result = add_rule(filter, call);
	if (result == 0)
		result = seccomp_load(filter);
	seccomp_release(filter);
	return result < 0 ? bh_fail(err, -result, "install a seccomp filter") : 0;
}
