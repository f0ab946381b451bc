/*
 * A workspace, which is the working directory, and a sandbox whose changes to it are recorded as
 * the file server records them. Beside it lie "data" and "outside". No change in a folder called
 * "unrecorded" is recorded. A function here aborts if it cannot do its job.
 */
#pragma once

#include "undo/plan.h"

extern char *data_dir, *workspace;
extern struct undo_run run;   /* the one that was begun last */
extern struct undo_plan plan; /* of the last survey */

int workspace_start(void **unused);
int workspace_stop(void **unused);
#define workspace_test(name) cmocka_unit_test_setup_teardown(name, workspace_start, workspace_stop)

/* Runs a script as the user would. True if it succeeds. */
bool user(const char *script);

void begin_run(uint64_t limit_bytes);

/* What the sandbox does. Each returns whether it worked. */
bool guest_write(const char *path, const char *text);
bool guest_append(const char *path, const char *text);
bool guest_chmod(const char *path, mode_t mode);
bool guest_setxattr(const char *path, const char *name, const char *value);
bool guest_mkdir(const char *path);
bool guest_symlink(const char *target, const char *path);
bool guest_link(const char *from, const char *to);
bool guest_move(const char *from, const char *to, unsigned flags);
bool guest_remove(const char *path); /* with all that is in it */

/* Loads a run afresh, and fills in the plan. */
void survey(struct undo_run *which);

/* Undoes the last run, and returns how many paths stay. */
size_t undo(bool force);

/* Returns the step for a path in the workspace, or NULL. */
struct undo_step *step_at(const char *path);

/* Describes each file in a tree, with its contents, times and links. The caller frees that. */
char *describe_tree(const char *path);
