/* The host's part of a root on the disk: the files beneath it, and who owns the shared ones. */
#pragma once

#include "sandbox/internal.h"

/* Shares what config has for either, and notes in container->lower where. */
int lower_share(struct container *container, const struct container_config *config,
		struct bh_err *err);

/* Returns what the guest agent must know of the lower files, or NULL if there are none. */
Agent__Lower *lower_describe(const struct container *container,
			     const struct container_config *config);
