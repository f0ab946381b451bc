/*
 * Reporting the guest's own changes back to it. The guest may see one file as several nodes,
 * through several mounts or superblocks, and its kernel updates only the one that was used.
 */
#pragma once

#include "fs/watch/watch.h"

/* Reports that the guest made, removed or moved a name. to_dir and to are only for a move. */
void fs_propagate_name(struct fs_watches *watches, unsigned kind, bool is_dir,
		       const struct fs_node *at_dir, const char *at, const struct fs_node *to_dir,
		       const char *to);

/* Reports that the guest changed or closed a file. The flags are those of FS_FEED_WRITE. */
void fs_propagate_write(struct fs_watches *watches, struct fs_node *node, unsigned flags);

/*
 * Locked. Merges the nodes of a file's hard links on overlayfs, after a change to one of them. If
 * the node kept its identity, no copy-up separated the links, so their names lead to it from now
 * on.
 */
void fs_propagate_copy_up(struct fs_watches *watches, struct fs_node *node,
			  const struct statx *stat);
