/* One walk through the folders that a sandbox can write, for the places that need a closer look. */
#pragma once

#include "review/files.h"

/* Starts as { 0 }. Each list is sorted. */
struct review_landmarks {
	struct review_paths stores;	/* of held changes, of any version */
	struct review_paths work_trees; /* folders that have a .git */
	struct review_paths git_dirs;	/* folders that have a HEAD */
	struct review_paths symlinks;	/* but for those among installed dependencies */
	struct review_paths envrcs;	/* folders that have an .envrc */
	struct review_paths closed;	/* folders that we cannot read, though a sandbox might */
};

void review_find_landmarks(const struct review_paths *roots, struct review_landmarks *out);

/* Suits bh_auto. */
void review_landmarks_free(struct review_landmarks *landmarks);

/* Whether a folder has a HEAD, objects and refs. The file server guards such a one as it does .git.
 */
bool review_has_git_marks(const char *folder);

/* Whether a default pattern covers a path within the roots. Those for .git count with git. */
bool review_is_protected(const struct review_paths *roots, const char *path, bool git);

/* Calls found with what each default pattern needs beneath a path that could be its start. */
void review_complete_patterns(const char *path, void (*found)(const char *rest, void *context),
			      void *context);
