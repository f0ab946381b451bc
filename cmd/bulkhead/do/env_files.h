/* Finding the ".env" files that a sandbox would not see. An earlier one may have written the tree.
 */
#pragma once

#include "base/buffer.h"
#include "policy/set.h"

enum env_file_state {
	ENV_FILE_PRIVATE,
	ENV_FILE_EDITED, /* git tracks it, and has other content */
	/* It is a symlink, or git has the same content, so that to hide it would hide nothing. */
	ENV_FILE_PUBLIC,
};

struct env_file {
	char *path;
	char *work_tree; /* the top of its repository, or NULL */
	enum env_file_state state;
	bool by_link;	      /* only a symlink to it has such a name */
	struct bh_buf staged; /* what git has in place of an edited file */
};

/* Starts as { 0 }. */
struct env_files {
	struct env_file *items;
	size_t count;
};

/* Adds those of a set's files that lie in a folder. git_dir is a git folder outside it, or NULL. */
void env_files_find(struct env_files *files, const struct policy_set *set, const char *folder,
		    const char *git_dir);

/* Suits bh_auto. */
void env_files_free(struct env_files *files);
