/* Warnings about a file for the person who runs the sandbox, where an errno cannot say enough. */
#pragma once

#include "fs/core/core.h"
#include "fs/nodes/types.h"

/* The server's lock guards it. It outlasts a reset, so that a guest cannot flood the log. */
struct fs_notices {
	struct fs_core *core;
	uint32_t hashes[32]; /* of the warnings that were shown */
	unsigned count;
};

void fs_notices_init(struct fs_notices *notices, struct fs_core *core);

/*
 * Locked. Passes "PATH: TEXT" to config.notice, or only the text if node is NULL. It drops a
 * warning that was shown before, and every warning once too many were.
 */
void fs_notice(struct fs_notices *notices, const struct fs_node *node, const char *text);
