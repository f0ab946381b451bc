/*
 * The git repository that a workspace belongs to, where that reaches outside it. An earlier sandbox
 * may have written any .git file, so a git folder counts only if it names the work tree in turn.
 */
#pragma once

#include "base/buffer.h"
#include "view/view.h"

struct repository {
	char *top;	/* of the work tree, which is the workspace or lies above it; or NULL */
	char *git_dir;	/* the folder with its objects, or NULL if the work tree has that in it */
	char *disowned; /* or a folder that the .git file names, but that does not name it */
};

/* Finds the repository of a resolved folder. That of the home, /etc or /usr is not used. */
int repository_find(const struct view *view, const char *workspace, struct repository *out,
		    struct bh_err *err);

/* Suits bh_auto. */
void repository_free(struct repository *repository);

/* The words of a command of git. Its jail has no threads or hooks. */
#define REPOSITORY_GIT(...)                                                              \
	((const char *[]){ "git", "-c", "core.fsmonitor=false", "-c", "index.threads=1", \
			   __VA_ARGS__, NULL })

/* Runs those in a jail, since a sandbox may have written the index. Returns git's status. */
int repository_git(const struct repository *repository, const char *const *words,
		   struct bh_buf *out, struct bh_err *err);

/*
 * Gives each of the repository's other worktrees an empty .git file in the sandbox. git would
 * otherwise take them for deleted, and prune their indexes.
 */
void repository_keep_worktrees(struct view *view, const struct repository *repository);

/* Appends the other worktrees that lie inside the git folder, as is usual in a bare repository. */
void repository_list_inner_worktrees(const struct repository *repository, char ***paths,
				     size_t *count);
