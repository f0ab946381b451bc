/*
 * What the guest knows: the files that it has looked up, and the names that it knows them by. A
 * node holds no descriptor. It is found again through its names, and checked against its identity.
 *
 * A file is one node by whichever mount of a superblock it is reached, so that containers meet in
 * its pages, sockets and FIFOs. A directory is one node for each mount, because the guest kernel
 * gives a directory one parent.
 *
 * Everything here is Locked.
 */
#pragma once

#include <sys/stat.h>

#include "fs/ops/state.h"

/* The kinds of the guest's superblocks: see superblock.h. */
enum fs_superblock {
	FS_SUPERBLOCK_NONE,    /* the main one, outside any container */
	FS_SUPERBLOCK_MAIN,    /* the one that the share is mounted with */
	FS_SUPERBLOCK_VOLUMES, /* one for each device, as with the next */
	FS_SUPERBLOCK_ROOTS,
};

/* A host mount, as far as we care. */
struct fs_mount {
	uint32_t number; /* ours, since the kernel reuses its own */
	uint32_t device; /* whose files keep their inode numbers in the guest */
	uint16_t flags;	 /* statfs's */
	uint8_t superblock;
	bool root_has_main; /* in its container */
	bool read_only;
	bool overlay;
	bool local; /* every change goes through the host's kernel, which can report it */
};

struct fs_identity {
	uint64_t ino;
	uint64_t birth_ns; /* tells the uses of an inode number apart; 0 if unknown */
	uint32_t device;
	uint32_t type; /* S_IFMT */
};

struct fs_name {
	struct fs_link link;
	struct fs_node *dir; /* holds a reference */
	struct fs_node *node;
	struct fs_name *prev, *next; /* the node's, latest first */
	struct fs_mount mount;
	char text[];
};

struct fs_node {
	struct fs_link link;
	uint64_t id;
	struct fs_identity identity; /* constant, as are id and mount */
	struct fs_mount mount;	     /* where it was first seen */
	uint64_t lookups;	     /* the guest's references */
	uint32_t refs;		     /* ours */
	/* A directory counts the removals of its names. A file sums up the content last seen. */
	uint32_t version;
	uint32_t brief_ms; /* the low bits of when the guest last got brief attributes */
	uint16_t renaming; /* of a directory: see fs_rename_begin */

	bool hashed; /* it can be found by its identity */
	atomic_bool
		by_name; /* a hard link on overlayfs, which a write would part from the others */
	atomic_bool superseded; /* by fs_propagate_copy_up, and the guest has yet to look again */
	atomic_bool
		acl_restricts; /* a directory whose ACL, unseen by the guest, may keep some out */
	bool mount_root;
	bool bind_source;  /* the guest mounts it on its place: see superblock.h */
	bool stub;	   /* an anchor that was not located */
	bool coherent;	   /* the host's changes to it are reported */
	bool watch_failed; /* for lack of room, and its watchers have been told */
	bool written;	   /* by the guest, since version was taken */

	struct fs_name *names; /* a directory has one at most */
	struct fs_fd *cached;
	struct fs_handle *handles;
	struct fs_mapped *_Atomic mapped; /* may be compared with NULL without the lock */
	struct fs_lease *_Atomic lease;
	struct fs_watch *watch;
	struct fs_node *next_alias; /* with the same watch */
};

/* What the host has under a name. */
struct fs_found {
	struct statx stat;
	struct fs_mount mount; /* with number 0 for the root of a mount */
	bool located;	       /* by FS_LOCATE, so the agent binds it unasked */
};

static inline uint32_t fs_device_of(const struct statx *stat)
{
	return stat->stx_dev_major << 20 | stat->stx_dev_minor;
}

static inline bool fs_is_dir(const struct fs_node *node)
{
	return S_ISDIR(node->identity.type);
}

static inline bool fs_is_mount_root(const struct statx *stat)
{
	return stat->stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

/* Whether stat describes the node's file. Needs no lock. */
bool fs_node_matches(const struct fs_node *node, const struct statx *stat);

/*
 * Finds or makes the node for what lies under a name, and returns it with a reference. dir and name
 * are NULL for a file that has no name. Fails with -ENFILE if the guest knows too many files, and
 * with -ESTALE if a directory would become its own ancestor.
 */
int fs_node_enter(struct fs_server *server, struct fs_node *dir, const char *name,
		  const struct fs_found *found, struct fs_node **out);

/*
 * For a node that was just changed. If it went by name and kept its identity, it is truly one file
 * with its other links, and their names lead to it from now on.
 */
void fs_propagate_copy_up(struct fs_server *server, struct fs_node *node, const struct statx *stat);

/* Has the guest drop the pages of a file that it wrote, where other superblocks have them too. */
void invalidate_other_superblocks(struct fs_server *server, const struct fs_node *node);

/* With a reference, or NULL if the guest has no right to that id. */
struct fs_node *fs_node_find(struct fs_server *server, uint64_t id);

static inline struct fs_node *fs_node_get(struct fs_node *node)
{
	if (node)
		node->refs++;
	return node;
}

/* Accepts NULL. */
void fs_node_put(struct fs_server *server, struct fs_node *node);
void fs_node_forget(struct fs_server *server, uint64_t id, uint64_t lookups);

/* The guest takes this node for deleted: if its file turns up again, it gets a new one. */
void fs_node_unhash(struct fs_server *server, struct fs_node *node);

/* Leaves only the root. Nothing else may hold a reference. */
void fs_nodes_clear(struct fs_server *server);

struct fs_name *fs_name_find(struct fs_server *server, const struct fs_node *dir, const char *text);

/* Gives node the name, which another may lose. False if that would make a cycle. */
bool fs_name_set(struct fs_server *server, struct fs_node *dir, const char *text,
		 struct fs_node *node, const struct fs_mount *mount);
void fs_name_unset(struct fs_server *server, struct fs_node *dir, const char *text);

/* Follows a rename. With exchange, the two names trade nodes. */
void fs_name_move(struct fs_server *server, struct fs_node *from_dir, const char *from,
		  struct fs_node *to_dir, const char *to, bool exchange);
