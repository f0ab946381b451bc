/* What `bulkhead diff` and `bulkhead undo` share: choosing a run, and speaking of it. */
#pragma once

#include "cli.h"
#include "undo/run.h"

struct choice_args {
	const char *workspace;
	int64_t number;
};

#define CHOICE_OPTIONS(type)                                                            \
	CLI_INTEGER("run", 0, type, choice.number, "NUMBER",                            \
		    "an earlier run, from `bulkhead diff --list` (default: the last)"), \
		CLI_STRING("workspace", 'w', type, choice.workspace, "DIR",             \
			   "the workspace, or a folder in it (default: the current directory)")

/* Starts as { 0 }. */
struct choice {
	char *folder;	       /* the resolved --workspace */
	struct undo_runs all;  /* of every workspace */
	struct undo_runs runs; /* of this one */
	struct undo_run *run;  /* one of those, whose journal is not open */
};

/* It also enters a user namespace like the run's, so the process must have one thread. */
int choice_make(const struct globals *globals, const struct choice_args *args, struct choice *out,
		struct bh_err *err);

/* Suits bh_auto. */
void choice_free(struct choice *choice);

/* Fails unless the run was recorded. */
int choice_check_recorded(const struct choice *choice, struct bh_err *err);

/* Says that the run has no changes, and which earlier one has. */
void choice_report_nothing(const struct choice *choice, const char *command);

/* Says what is missing from the run's open journal. Returns whether anything is. */
bool choice_report_gaps(const struct choice *choice);

/* Returns words such as "run 3 (npm test)". The caller frees them. */
char *choice_name(const struct undo_run *run);
