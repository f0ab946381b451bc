/*
 * Reading directories. The guest opens none, which saves two round trips for each, so an offset
 * must keep its meaning however the directory changes between requests. The host's offsets do not,
 * on overlayfs or tmpfs. So an offset is a hash of the name, and entries come in that order.
 */
#pragma once

#include "fs/ops/state.h"

fs_handler fs_op_readdir;

/* Frees the listings that the guest has not read to their end. */
void fs_listings_clear(struct fs_server *server);
