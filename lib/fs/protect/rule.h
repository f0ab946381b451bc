/*
 * One tree's protected files: those that its patterns name, and the same files under the other
 * names that symlinks and hard links give them. A scan before the first change finds those names,
 * and the guest cannot make more. Paths start with a slash, at the top of the tree. Thread-safe.
 */
#pragma once

#include <stdatomic.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/thread.h"

/* What a rule says of a path, from the loosest to the strictest. */
enum fs_verdict {
	FS_UNPROTECTED,
	/* A protected path may lead through it. It cannot be a symlink, and only files may move. */
	FS_POSSIBLE_ANCESTOR,
	/* A protected path leads through it. It can only be a directory, and cannot move. */
	FS_ANCESTOR,
	FS_PROTECTED,
};

/* Whether a verdict keeps a file of a type from being made or removed. */
static inline bool fs_verdict_covers(enum fs_verdict verdict, mode_t type)
{
	return verdict >= (S_ISDIR(type)   ? FS_PROTECTED
			   : S_ISLNK(type) ? FS_POSSIBLE_ANCESTOR
					   : FS_ANCESTOR);
}

/* What a rule may go by in place of patterns. */
struct fs_matcher {
	enum fs_verdict (*match)(void *context, const char *path);
	/* Is shown each entry of the scan, which it fails by returning false. */
	bool (*note)(void *context, int dir_fd, const char *name, const char *path);
	void *context;
};

struct fs_rule {
	char *top;	/* the tree's path in the share */
	char *host_top; /* its path on the host, against which symlinks resolve */
	bool guards_git;
	char **patterns;
	struct fs_matcher matcher;
	bool removed; /* it is freed once no request is using the rules */
	struct fs_rule *next;

	pthread_mutex_t lock;  /* is held during the scan, and taken after rules_lock */
	atomic_bool scanned;   /* from then on, the rest is constant */
	struct bh_buf aliases; /* holds struct alias */
	struct bh_buf linked;  /* holds struct inode_id */
};

struct fs_rule *fs_rule_new(const char *top, const char *host_top, char *const *patterns,
			    size_t count);
void fs_rule_free(struct fs_rule *rule);

/* Finds the other names, once. Until that has succeeded, the whole tree is protected. */
void fs_rule_scan(struct fs_rule *rule, int root_fd);

enum fs_verdict fs_rule_judge(const struct fs_rule *rule, const char *path);

/* Tells whether the scan found a file under a protected name and under another. */
bool fs_rule_protects_inode(const struct fs_rule *rule, const struct statx *stat);

/* Tells whether anything protected lies beneath a directory, which is name in dir_fd. */
bool fs_rule_protects_beneath(struct fs_rule *rule, int dir_fd, const char *name, const char *path);
