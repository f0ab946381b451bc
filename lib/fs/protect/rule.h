/*
 * A tree's protected files: those that its patterns name, and the same files under the other names
 * that symlinks and hard links give them. Those are found before the first change, since the
 * guest cannot make more. Paths start with a slash, at the top of the tree. Thread-safe.
 */
#pragma once

#include <stdatomic.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/thread.h"

/* From the loosest to the strictest. */
enum fs_verdict {
	FS_UNPROTECTED,
	FS_POSSIBLE_ANCESTOR, /* a protected path may lead through it: no symlink, and only files
				 move */
	FS_ANCESTOR,	      /* it may only be a directory, and must stay put */
	FS_PROTECTED,
};

struct fs_rule {
	char *top;	/* in the share */
	char *host_top; /* where the host, which follows the symlinks, has it */
	bool guards_git;
	char **patterns;
	bool removed; /* it is freed when no request is using the rules */
	struct fs_rule *next;

	pthread_mutex_t lock;
	atomic_bool scanned;   /* from then on, the rest is constant */
	struct bh_buf aliases; /* struct alias */
	struct bh_buf linked;  /* struct inode_id */
};

struct fs_rule *fs_rule_new(const char *top, const char *host_top, const char *const *patterns);
void fs_rule_free(struct fs_rule *rule);

/* Finds the other names, once. Until that has succeeded, the whole tree is protected. */
void fs_rule_scan(struct fs_rule *rule, int root_fd);

enum fs_verdict fs_rule_judge(const struct fs_rule *rule, const char *path);

/* Whether the survey found a file under a protected name and under another. */
bool fs_rule_protects_inode(const struct fs_rule *rule, const struct statx *stat);

/* Whether anything protected lies beneath a directory, which is name in dir_fd. */
bool fs_rule_protects_beneath(struct fs_rule *rule, int dir_fd, const char *name, const char *path);
