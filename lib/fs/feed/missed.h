/*
 * The nodes whose watchers in the guest have missed an event. The agent gives each such watcher
 * IN_Q_OVERFLOW, so that it looks for itself. Everything here is Locked.
 */
#pragma once

#include "fs/feed/feed.h"

/* Notes that a change will raise no event, if it should have. */
void fs_missed_change(struct fs_server *server, const struct fs_change *change);

/* Notes that a node's events were lost. */
void fs_missed_node(struct fs_server *server, const struct fs_node *node);

/* Notes that events were lost, no matter where. */
void fs_missed_all(struct fs_server *server);

/* Queues FS_FEED_OVERFLOW for what has been noted. True if some of that must wait for the next. */
bool fs_missed_report(struct fs_server *server);

/* Fills in the queued message, and returns the end of it. */
char *fs_missed_encode(struct fs_server *server, struct fs_feed_change *out);
