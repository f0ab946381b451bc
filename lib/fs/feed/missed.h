/*
 * The nodes whose watchers in the guest have missed an event. The agent gives each such watcher
 * IN_Q_OVERFLOW, so that it looks at the files itself.
 */
#pragma once

#include "fs/feed/change.h"
#include "fs/nodes/node.h"

/* The server's lock guards it, and every function here is Locked. */
struct fs_missed {
	struct fs_nodes *nodes;
	struct fs_missed_sets *sets; /* is NULL until an event is missed */
};

void fs_missed_clear(struct fs_missed *missed);

/* Records that a change will not raise the event that it stands for, if it stands for one. */
void fs_missed_change(struct fs_missed *missed, const struct fs_change *change);

/* Records that a node's events were lost. */
void fs_missed_node(struct fs_missed *missed, const struct fs_node *node);

/* Records that events were lost for unknown nodes. */
void fs_missed_all(struct fs_missed *missed);

/* Tells whether anything has been recorded since the last report began. */
bool fs_missed_has_new(const struct fs_missed *missed);

/* Sets what has been recorded aside for a report. Returns false if the last one is still unsent. */
bool fs_missed_begin_report(struct fs_missed *missed);

/* Fills in FS_FEED_OVERFLOW with that report, and returns the end of the message. */
char *fs_missed_encode(struct fs_missed *missed, struct fs_feed_change *out);
