/*
 * What a sandbox in a subfolder may not see of the rest of the work tree: the files that git does
 * not track. A sandbox can put any name into the index or a commit, so a name there counts only if
 * the last run saw that file too, or if the index has the id of the file's content.
 */
#pragma once

#include "view/repository.h"

/* A file that the index names, and that is hidden all the same. */
struct outside_file {
	char *path, *work_tree;
	char id[65]; /* of the version in the index */
};

/* Starts as { 0 }. Paths are absolute. */
struct outside {
	char **hidden; /* has the unproven files too */
	size_t hidden_count;
	struct outside_file *unproven;
	size_t unproven_count;
};

/*
 * Makes those lists, and notes what this run sees in the folder records, which no sandbox may
 * write. Where there is no note yet, the index is the user's. The node_modules above the workspace
 * are not hidden, because its packages are found there.
 */
int outside_survey(const struct repository *repository, const char *workspace, const char *records,
		   struct outside *out, struct bh_err *err);

/* Appends the version that the index has. False if the repository lacks it. */
bool outside_read_staged(const struct repository *repository, const struct outside_file *file,
			 struct bh_buf *out);

/* Suits bh_auto. */
void outside_free(struct outside *outside);
