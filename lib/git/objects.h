/*
 * The objects and refs of a repository that a sandbox can rewrite. git reads them in a jail, and
 * every object is checked against its id here. So whatever a trusted id leads to is genuine.
 */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "base/err.h"

/* A SHA-1 or a SHA-256, in hexadecimal. */
struct git_id {
	char text[65];
};

/* Where a repository is. The two differ for a linked worktree. */
struct git_folders {
	const char *git_dir, *common_dir;
};

/* A file in a tree. Its mode is 0 if there is none. */
struct git_entry {
	mode_t mode;
	struct git_id id;
};

#define GIT_PARENTS_MAX 16

struct git_commit {
	struct git_id tree;
	struct git_id parents[GIT_PARENTS_MAX];
	size_t parent_count;
};

/*
 * Runs a git command that prints one id on each line, and appends each to out as a struct git_id.
 * What git says of refs is only as true as the repository.
 */
int git_list_ids(const struct git_folders *folders, const char *const *arguments,
		 struct bh_buf *out, struct bh_err *err);

/* Appends the paths in the index, each with a NUL. -ENOENT if the system has no git. */
int git_list_index(const struct git_folders *folders, struct bh_buf *out, struct bh_err *err);

struct git_objects;

/* Every read fails once timeout_ms have passed. */
int git_objects_open(const struct git_folders *folders, int64_t timeout_ms,
		     struct git_objects **out, struct bh_err *err);
void git_objects_close(struct git_objects *objects);
BH_DEFINE_AUTO(struct git_objects *, git_objects_close)

/* Finds the id that a name such as "HEAD" or ":path" has now. Nothing vouches for the answer. */
bool git_resolve(struct git_objects *objects, const char *name, struct git_id *out);

/* These are false if an object is missing or forged. A tag stands for its commit. */
bool git_read_commit(struct git_objects *objects, const struct git_id *id, struct git_commit *out);
bool git_find_entry(struct git_objects *objects, const struct git_id *tree, const char *path,
		    struct git_entry *out);

/* format.c. These are pure functions. */

/* Returns the id that an object would have in the repository which has the id like. */
struct git_id git_hash(const struct git_id *like, const char *type, const void *data, size_t size);

/* Reads an id at the start of text. Returns what follows it, or NULL. */
const char *git_parse_id(const char *text, struct git_id *out);

bool git_parse_commit(const char *text, struct git_commit *out);

/* Looks for a name in a tree whose ids have id_size bytes. False if the tree is malformed. */
bool git_search_tree(struct bh_reader tree, size_t id_size, const char *name,
		     struct git_entry *out);
