/* Printing what a run changed: each path as it was before the run, against what it is now. */
#pragma once

#include <stdio.h>

#include "undo/plan.h"

struct undo_view {
	bool names; /* only list the paths */
	bool all;   /* do not sum up .git and node_modules */
	bool color;
	char *const *paths; /* absolute; unless there are none, only what lies within these */
	size_t path_count;
};

/* Returns how many changes it has shown, or -errno. */
ssize_t undo_show(const struct undo_plan *plan, const struct undo_view *view, FILE *out,
		  struct bh_err *err);

/* Returns a path as it is shown: from the workspace, and safe to print. The caller frees it. */
char *undo_label(const struct undo_run *run, const char *path);

/* Tells whether a path is part of a held change, which `bulkhead review` shows. */
bool undo_is_held(const char *path);

/* These two finish a sentence that starts with a path. */
const char *undo_describe_conflict(const struct undo_step *step);
const char *undo_describe_obstacle(enum undo_obstacle obstacle);
