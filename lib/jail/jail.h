/*
 * The steps that confine a process, in the order in which they are taken: namespaces, root,
 * identity, system calls. All of them work inside a user namespace.
 */
#pragma once

#include <linux/capability.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/types.h>

#include "base/err.h"

/*
 * The namespaces of a jail, as flags of clone. Leave out CLONE_NEWNET to keep the caller's network.
 */
#define JAIL_NAMESPACES (CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWNET)

/* A host file or directory that appears in the jail, read-only, under the same or another path. */
struct jail_bind {
	const char *source;
	const char *target; /* NULL for the same */
	bool optional;	    /* leave it out if the source is missing */
	bool for_anyone; /* a device: give it a node that any user can open, where that is allowed
			  */
};

/*
 * Makes the root a read-only tmpfs that holds only the binds. The process must have one thread and
 * a mount namespace of its own. writable_fd, if not NULL, gets a writable handle on that directory.
 * Mounts that are later moved in still receive what propagates from their sources.
 */
int jail_enter_root(const struct jail_bind *binds, size_t count, int *writable_fd,
		    struct bh_err *err);

/*
 * Returns a detached mount of the caller's own /proc/self/fd, from which ".." leads nowhere. Call
 * it before jail_enter_root.
 */
int jail_open_own_fds(struct bh_err *err);

#define JAIL_CAP(capability) (UINT64_C(1) << (capability))

/*
 * Leaves the calling thread, and threads that it makes later, with no supplementary group, with
 * no_new_privs, and with only those capabilities in keep that it has. 0 drops them all. It may be
 * called again with fewer.
 */
int jail_keep_capabilities(uint64_t keep, struct bh_err *err);

/*
 * Takes ids that no account has, and no capability. In a user namespace that does not map them it
 * becomes nobody, or failing that keeps its ids.
 * For a process with one thread. This clears the parent-death signal.
 */
int jail_become_nobody(struct bh_err *err);

/* An entry of an allow-list. Write them with the macros below, and end the list with JAIL_END. */
struct jail_syscall {
	int number;
	int fail_with; /* an errno, or 0 to allow the call */
	unsigned argument;
	uint64_t mask; /* 0 for any arguments */
	uint64_t value;
};

/* clang-format off */
#define JAIL_ALLOW(name) { SYS_##name }
/* Only with these bits in an argument, counted from 0. Several entries for one call add up. */
#define JAIL_ALLOW_BITS(name, argument, mask, value) { SYS_##name, 0, argument, mask, value }
/* Only with this value in a 32-bit argument. */
#define JAIL_ALLOW_IF(name, argument, value) JAIL_ALLOW_BITS(name, argument, UINT32_MAX, (uint32_t)(value))
/* For a call that a library tries and can do without. */
#define JAIL_FAIL(name, code) { SYS_##name, code }
#define JAIL_END { -1 }
/* clang-format on */

/* What any C code needs: memory that is not executable, locks, clocks, close, write and exit. */
extern const struct jail_syscall jail_basic_syscalls[];
/* What bh_thread_start needs. */
extern const struct jail_syscall jail_thread_syscalls[];

/*
 * From now on the calling thread, and threads that it makes later, kill the process with any system
 * call that is in none of the lists. A NULL ends the lists: JAIL_LISTS writes them.
 */
int jail_allow_only(const struct jail_syscall *const *lists, struct bh_err *err);
#define JAIL_LISTS(...) ((const struct jail_syscall *const[]){ __VA_ARGS__, NULL })
