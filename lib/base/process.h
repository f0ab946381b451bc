/* Other processes, held by pidfd so that a reused pid is never mistaken for one of ours. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

/*
 * fork, into the new namespaces that flags name. Returns 0 in the child, its pid or -errno in the
 * parent. The C library is not told: if the parent has threads, the child may only make system
 * calls until it execs.
 */
pid_t bh_clone(uint64_t flags, int *pidfd);

/*
 * The same for a child that execs at once, without the cost of a copy: it runs in our memory, with
 * every signal blocked, while this thread waits. So it may only make system calls.
 */
pid_t bh_spawn(uint64_t flags, int (*child)(void *argument), void *argument, int *pidfd);

/* In a new child: unblocks every signal and restores its default action. */
void bh_reset_signals(void);

/* Raises our limit on open descriptors as far as it may go. */
void bh_raise_descriptor_limit(void);

/* Whether we are in a user namespace that maps fewer ids than the host has. */
bool bh_in_user_namespace(void);

/* Returns a pidfd, or -errno. */
int bh_process_open(pid_t pid);

/* Both return 0 or -errno. bh_process_await waits for the exit, and does not reap. */
int bh_process_signal(int pidfd, int signal);
int bh_process_await(int pidfd, int timeout_ms);

/* Waits for a child and reaps it. Returns its exit status, 128 + N for signal N, or -errno. */
int bh_process_reap(int pidfd);

/* With the pid, this names a process for good. Returns 0 or -errno. */
int bh_process_start_time(pid_t pid, uint64_t *start_ticks);

/* Returns a pidfd, or -ESRCH if the process that started then has exited. */
int bh_process_find(pid_t pid, uint64_t start_ticks);
