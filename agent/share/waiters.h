/* Tells the file server what FUSE does not say about the threads that wait for locks. */
#pragma once

#include "protocol/fs_feed.h"

/* Answers FS_FEED_WAITERS. */
void waiters_inspect(int share_fd, const struct fs_feed_change *change);
