/*
 * Checkpoint and restore. criu runs in the guest and reaches the image through the share; the host
 * measures and sums its files, and never parses them.
 */
#pragma once

#include "protocol/checkpoint.pb-c.h"
#include "sandbox/container.h"

/*
 * The container may be running or paused. Unless the options say otherwise, its processes then end
 * as if by SIGKILL. After a failure they go on, and what was at image_path is as it was.
 *
 * caller_fd is -1, or a pipe whose end means that the caller has died, which is such a failure.
 */
int container_checkpoint(struct container *container, const Checkpoint__Options *options,
			 int caller_fd, struct bh_err *err);

/* A restore is a create with container_config.restore, and then a start. The rest is for those. */
struct restore;

/* Checks the image, shows it to the guest, and names it in the request. */
int restore_begin(struct container *container, const char *bundle,
		  const Checkpoint__Options *options, Agent__CreateRequest *request,
		  struct restore **out, struct bh_err *err);

/* Once the start has ended, or will never come: takes the image away again. Accepts NULL. */
void restore_end(struct container *container, struct restore *restore, bool attempted);
