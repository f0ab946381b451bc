/* Other processes, held by pidfd so that a reused pid is never mistaken for one of ours. */
#pragma once

#include <sys/types.h>

#include "base/err.h"

/*
 * Forks into the new namespaces that flags name. Returns 0 in the child, and its pid or -errno in
 * the parent. The C library is not told: if the parent has threads, the child may only make system
 * calls until it execs.
 */
pid_t bh_clone(uint64_t flags, int *pidfd);

/*
 * Runs a child in our own memory, as vfork does, with every signal blocked, while this thread
 * waits. It may only make system calls. To start a program, use bh_spawn_program.
 */
pid_t bh_spawn(uint64_t flags, int (*child)(void *argument), void *argument, int *pidfd);

/* Unblocks every signal and restores its default action, as a new child must. */
void bh_reset_signals(void);

/* Raises our limit on open descriptors as far as it may go. */
void bh_raise_descriptor_limit(void);

/* Whether we are in a user namespace that maps fewer ids than the host has. */
bool bh_in_user_namespace(void);

/* Returns a pidfd, or -errno. */
int bh_process_open(pid_t pid);

/* These two signal a process, and wait for its exit without reaping it. They return 0 or -errno. */
int bh_process_signal(int pidfd, int signal);
int bh_process_await(int pidfd, int timeout_ms);

/* Waits for a child and reaps it. Returns its exit status, 128 + N for signal N, or -errno. */
int bh_process_reap(int pidfd);

/* Reads when a process started, which with its pid identifies it. Returns 0 or -errno. */
int bh_process_start_time(pid_t pid, uint64_t *start_ticks);

/* Opens the process with this pid and start time. Returns a pidfd, or -ESRCH if it has exited. */
int bh_process_find(pid_t pid, uint64_t start_ticks);
