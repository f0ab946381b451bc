/* Finding the host's changes that raise no event, by comparing with what was seen before. */
#pragma once

#include "fs/feed/feed.h"
#include "fs/nodes/handle.h"
#include "fs/nodes/located.h"

/* Queues the changes to open files that are not coherent. Returns false if none is open. */
bool fs_poll_open_files(struct fs_feed *feed, struct fs_handles *handles);

/* Has the guest look again at each place where a mount came or went since the last call. */
void fs_mounts_compare(struct fs_feed *feed, struct fs_located *located);
