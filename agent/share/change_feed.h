/* Keeps the guest's view of the share current, and raises inotify events for the host's changes. */
#pragma once

#include "base/err.h"

/* Starts the replayer during boot, so that a guest that starts from a template has it already. */
int files_boot(struct bh_err *err);

/* Makes the replayer follow the feed. Call it once, when the share has been mounted. */
int files_start(struct bh_err *err);

/* Raises the share's read-ahead. Call it once a container's program has been executed. */
void files_widen_read_ahead(void);

/*
 * Returns once the guest sees all that the host has changed so far. It blocks, so it is for a job
 * or a new process that is still in the agent's mount namespace.
 */
int files_catch_up(struct bh_err *err);

/*
 * Does the same for a process that has entered its container. If its root is not in the share,
 * volumes_fd is a folder that is; otherwise it is -1.
 */
int files_catch_up_inside(int volumes_fd, struct bh_err *err);
