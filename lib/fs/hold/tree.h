/*
 * The trees in which changes are held or files are hidden, and what each says of a path. A path is
 * the one that the guest sees, and starts with a slash at the tree's top. Thread-safe.
 */
#pragma once

#include "fs/core/core.h"
#include "fs/protect/rule.h"
#include "policy/set.h"

struct fs_tree {
	char *top; /* its path in the share */
	atomic_uint refs;
	struct fs_tree *next;

	struct policy_set *hidden;   /* or NULL */
	struct policy_set *held;     /* is NULL if nothing can be held, and then so is rule */
	struct fs_rule *rule;	     /* adds the other names that links give to what is held */
	struct policy_set *not_held; /* or NULL */
	char *held_outside;
	bool guards_git;

	pthread_mutex_t lock; /* guards the rest, and is taken last */
	char **repositories;  /* the folders besides ".git" that git would take for one */
	size_t repository_count;
};

struct fs_tree *fs_tree_new(const Policy__Tree *description);

/* Drops a reference, and accepts NULL. */
void fs_tree_put(struct fs_tree *tree);
BH_DEFINE_AUTO(struct fs_tree *, fs_tree_put)

/* Whether changes to a file of a type are held. The rule must have had its scan. */
bool fs_tree_holds(const struct fs_tree *tree, const char *path, mode_t type);

/* Whether a path may lead to what the user has chosen not to protect. */
bool fs_tree_leads_to_exception(const struct fs_tree *tree, const char *path);

bool fs_tree_hides(const struct fs_tree *tree, const char *path, mode_t type);

/* Whether a name is a mark of a git repository, and its folder has all the others. */
bool fs_tree_marks_repository(const struct fs_tree *tree, int dir_fd, const char *name);

/* From now on, holds in a folder what would be held in ".git". Returns 0 or -ENOSPC. */
int fs_tree_add_repository(struct fs_tree *tree, const char *path);
void fs_tree_drop_repository(struct fs_tree *tree, const char *path);
bool fs_tree_is_repository(struct fs_tree *tree, const char *path);
