/*
 * An image's files in memory, without their content, as its layers add and remove them. Paths are
 * hostile, and cannot lead out: they are only ever looked up in here.
 */
#pragma once

#include <sys/stat.h>

#include "base/err.h"

struct xattr {
	struct xattr *next;
	char *name;
	size_t size;
	uint8_t value[];
};

/* A name in a folder. */
struct link {
	const char *name;
	struct node *node;
	unsigned layer; /* the last that made it, or anything beneath it */
	struct link *prev, *next;
};

struct attributes {
	mode_t mode;
	uint32_t uid, gid;
	struct timespec mtime;
	struct xattr *xattrs;
};

/* A file of any type. It lasts as long as the tree, even when it has lost its names. */
struct node {
	struct attributes attributes;
	struct node *next; /* in the order in which they were made */

	/* A regular file's. */
	uint64_t size;
	uint64_t data_blocks; /* those that are not all zeroes */
	unsigned layer;
	uint64_t position; /* of its entry in that layer */

	char *target; /* a symlink's */
	uint32_t major, minor;

	/* A folder's. */
	struct node *parent;
	struct link *links;
	void *index; /* of the links, for tsearch */
	unsigned depth;
	unsigned pruned_layer; /* the last that emptied it */

	/* Set when the file system is laid out. */
	uint32_t link_count, inode;
};

struct tree {
	struct node *root, *last;
	unsigned layer; /* the one being applied, counted from 1 */
	uint64_t files_max, files;
	uint64_t memory_bytes, lookups;
};

void tree_init(struct tree *tree, uint64_t files_max);

/* Suits bh_auto. */
void tree_free(struct tree *tree);

/*
 * Puts a new node of this type in the place of whatever is at path, and makes missing parents. A
 * folder over a folder gives the old one, without its xattrs.
 */
int tree_add(struct tree *tree, const char *path, mode_t type, struct node **out,
	     struct bh_err *err);

int tree_add_hard_link(struct tree *tree, const char *path, const char *target, struct bh_err *err);
int tree_set_target(struct tree *tree, struct node *symlink, const char *target,
		    struct bh_err *err);
int tree_add_xattr(struct tree *tree, struct node *node, const char *name, const void *value,
		   size_t size, struct bh_err *err);

/* If path is a whiteout, removes what it hides of the earlier layers and returns 1. */
int tree_apply_whiteout(struct tree *tree, const char *path, struct bh_err *err);

/* What a folder has under a name, or NULL. */
struct link *tree_find(const struct node *folder, const char *name);
