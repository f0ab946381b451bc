/* The tables of the nodes and names that the guest knows. Functions are Locked unless they say. */
#pragma once

#include "fs/nodes/fd_cache.h"
#include "fs/nodes/mount.h"
#include "fs/nodes/upcalls.h"

/* The guest may cache a coherent node's name and attributes for long, and any other's briefly. */
#define FS_BRIEF_TIMEOUT_MS 500
#define FS_LONG_TIMEOUT_S (24 * 60 * 60)

/* The server's lock guards it, except for the atomic fields and the mount table. */
struct fs_nodes {
	struct fs_core *core;
	const struct fs_upcalls *upcalls;
	struct fs_mount_table mounts;
	struct fs_fd_cache cache;

	struct fs_node *root;
	struct fs_ids ids;
	struct fs_table identities;
	struct fs_table names;
	uint32_t last_mount;
	atomic_uint public_tree; /* names the folder of public.h, or is 0 */

	atomic_uint renames; /* counts the renames that have ended */
	pthread_cond_t renamed;
	int64_t brief_ms;      /* when the guest last got a brief timeout for any node */
	atomic_llong stale_ms; /* when the guest last used a node that the host had replaced */
};

/* These three need no lock. The second makes the root's node, and returns 0 or -errno. */
void fs_nodes_init(struct fs_nodes *nodes, struct fs_core *core, const struct fs_upcalls *upcalls,
		   unsigned cached_max);
int fs_nodes_enter_root(struct fs_nodes *nodes);
void fs_nodes_destroy(struct fs_nodes *nodes);

/* Frees every node but the root. No other part may still hold a reference. */
void fs_nodes_clear(struct fs_nodes *nodes);

/* Tells whether stat has the node's identity. It needs no lock. */
bool fs_node_has_identity(const struct fs_node *node, const struct statx *stat);

/* Tells the same, but compares only the type for a node that goes by name. It needs no lock. */
bool fs_node_matches(const struct fs_node *node, const struct statx *stat);

/* Hashes the attributes that change with a file's content. It never returns 0. */
uint32_t fs_content_version(const struct statx *stat);

/* Records a file's version, and tells whether the pages that the guest has of it are still good. */
bool fs_node_renew_version(struct fs_node *node, const struct statx *stat);

/*
 * Finds or makes the node for what lies under a name, and returns it with a reference. dir and name
 * are NULL for a file that has no name. Fails with -ENFILE if the guest knows too many files, and
 * with -ESTALE if a directory would become its own ancestor.
 */
int fs_node_enter(struct fs_nodes *nodes, struct fs_node *dir, const char *name,
		  const struct fs_found *found, struct fs_node **out);

/* Returns a node with a reference, or NULL if the guest has not looked that id up. */
struct fs_node *fs_node_find(struct fs_nodes *nodes, uint64_t id);

static inline struct fs_node *fs_node_get(struct fs_node *node)
{
	if (node)
		node->refs++;
	return node;
}

/* Drops one of the server's references, and accepts NULL. */
void fs_node_put(struct fs_nodes *nodes, struct fs_node *node);

/* Drops some of the guest's references. */
void fs_node_forget(struct fs_nodes *nodes, uint64_t id, uint64_t lookups);

/* Removes a node from the table of identities, so that its file gets a new node if it returns. */
void fs_node_unhash(struct fs_nodes *nodes, struct fs_node *node);

/* Returns one of the nodes that have a file's identity, without a reference, or NULL. */
struct fs_node *fs_node_of_file(struct fs_nodes *nodes, const struct statx *stat);

/* Has a node stand for another file of its type, which has taken its own file's place. */
void fs_node_set_file(struct fs_nodes *nodes, struct fs_node *node, const struct statx *stat);

struct fs_name *fs_name_find(struct fs_nodes *nodes, const struct fs_node *dir, const char *text);

/* Gives a node a name, which another may lose. Returns false if that would make a cycle. */
bool fs_name_set(struct fs_nodes *nodes, struct fs_node *dir, const char *text,
		 struct fs_node *node, const struct fs_mount *mount);
void fs_name_unset(struct fs_nodes *nodes, struct fs_node *dir, const char *text);

/* Records a rename. With exchange, the two names trade nodes. */
void fs_name_move(struct fs_nodes *nodes, struct fs_node *from_dir, const char *from,
		  struct fs_node *to_dir, const char *to, bool exchange);
