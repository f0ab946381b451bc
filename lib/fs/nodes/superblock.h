/*
 * The guest's superblocks. Each has a device number and a page cache of its own, so there is one
 * for each host file system that holds volumes, and another for each that holds roots.
 *
 * FUSE makes a superblock when the guest enters a directory that is flagged as a submount, but a
 * new one for each mount that it is entered through, and stat alone does not enter it. So the
 * flagged directories are made up, and lie in the share's root, where only the agent enters them.
 * In each, the nodes at which that superblock begins, its anchors, go by their ids. The agent binds
 * an anchor onto its place in the container.
 *
 * An anchor that turns up while the container runs, such as a new mount or a btrfs subvolume, shows
 * a stub in its place. Whoever touches the stub waits until the agent has covered it, and is then
 * told to look again. A later mount that adds a flag such as noexec is an anchor too, even on its
 * parent's superblock.
 */
#pragma once

#include <limits.h>

#include "fs/ops/ops.h"
#include "protocol/fs_feed.h"

/* In a node's id, it names the node's stub. */
#define FS_STUB_BIT (UINT64_C(1) << 30)

/* Gives what was found in dir its superblock. Needs no lock. */
void fs_superblock_assign(const struct fs_server *server, const struct fs_node *dir,
			  struct fs_found *found);

/* The node id of the superblock's root, which tells superblocks apart. */
uint64_t fs_superblock_id(const struct fs_mount *mount);

/*
 * Locked. Spells the path at which the guest has an anchor or a directory, from "." for the share's
 * root, so that it ends with buffer. Returns 0, -ENAMETOOLONG, or -ENOENT if there is no way to it.
 */
int fs_guest_path(const struct fs_server *server, const struct fs_node *node,
		  char buffer[static PATH_MAX], char **out);

/* Locked. The anchor that the agent has bound onto a name, or NULL. */
struct fs_node *fs_bind_source_at(struct fs_server *server, const struct fs_node *dir,
				  const char *text);

/* Locked. Describes the stub at a name, but for the pid. Returns the end of its paths, or NULL. */
char *fs_stub_encode(struct fs_server *server, const struct fs_node *dir, const char *text,
		     struct fs_feed_mount *out);

/* What serves a request that concerns a made-up directory, a stub or FS_LOCATE, or else NULL. */
fs_handler *fs_synthetic_handler(const struct fs_request *request);

/* locate.c */

fs_handler fs_op_locate;

/* Locked. The root of a located mount, by the mount's number, or NULL. */
struct fs_node *fs_located_find(const struct fs_server *server, uint32_t mount);

/* Locked. Lets go of the located mounts that the text of mountinfo no longer lists. */
void fs_located_prune(struct fs_server *server, const char *mounts);
