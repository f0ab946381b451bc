/* Restoring a container from an image, in the process that would otherwise have built it. */
#pragma once

#include "base/err.h"
#include "protocol/agent.pb-c.h"

/*
 * Returns the pid of the container's first process, which is our child and has our stdio. With a
 * terminal, *master_fd is the caller's to close.
 */
pid_t restore_container(const Agent__CreateRequest *request, int *master_fd, struct bh_err *err);
