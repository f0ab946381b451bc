/*
 * The broker as `bulkhead mcp`. Its one key is known only to its front, which has the client's
 * stdin and stdout. It adopts no sandbox, and its own are transient: if it is killed, their
 * supervisors remove them.
 */
#pragma once

#include "front.h"

/* Makes the key, and claims its owner. The caller frees *key. */
int mcp_make_key(char **key, struct bh_err *err);

/* Sets our stdin and stdout aside for the front, so that nothing else can use them. */
int mcp_take_stdio(struct front *front, struct bh_err *err);

/* Removes every sandbox of ours, at our end. */
void mcp_remove_sandboxes(void);
