/*
 * Sees to it that what a process stored in a shared mapping reaches the host's file before its end
 * is reported or its guest is stopped, or else that the loss is reported. The file server is asked
 * first, so a guest that has no such file open is not waited for.
 */
#pragma once

#include "sandbox/internal.h"

/* Reports a process's exit once its stores are written. If some are lost, the status is not 0. */
void write_back_report_exit(struct process *process, struct process_exit exit);

/* Fails if any of a container's stores have been lost so far. */
int write_back_check(const struct container *container, struct bh_err *err);

/*
 * For a SIGKILL of an exec or a container. If stores may be waiting, kills it, has them written and
 * returns true. It waits only while the guest makes progress, and at most SANDBOX_WRITE_BACK_MS.
 */
bool write_back_kill(struct container *container, uint32_t victim);

/* The same for every container, before the guest is stopped. */
void write_back_kill_all(struct sandbox *sandbox);
