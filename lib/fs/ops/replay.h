/*
 * The answers that the agent gets while it replays a change: see docs/file-cache.md. None of them
 * changes the host, and none may be cached, so a guest that misuses them only fools itself. Where
 * the change needs a name that the guest does not know, the name gets a placeholder: a node id
 * with no node behind it.
 */
#pragma once

#include "fs/ops/state.h"

/* Returns the handler that replaces the usual one if a request is part of a replay, or NULL. */
fs_handler *fs_replay_handler(struct fs_server *server, const struct fs_request *request);
