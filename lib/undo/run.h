/*
 * The runs of `bulkhead do` that are kept in the data folder. Each is a folder with a record, which
 * we trust, and the two files of a journal, which we do not.
 *
 * A shared lock on the folder keeps the run from being pruned. Whoever writes the journal, be it a
 * VM or an undo, has the exclusive lock on that file.
 */
#pragma once

#include "journal/journal.h"
#include "undo/run.pb-c.h"

#define UNDO_DEFAULT_LIMIT BH_GIB

struct undo_run {
	char *path; /* of its folder */
	Undo__Run *record;
	int fd;			 /* holds the folder's lock, or is -1 */
	struct journal *journal; /* is NULL until it is opened */
};

/* Starts as { 0 }. */
struct undo_runs {
	struct undo_run *items; /* the newest first */
	size_t count;
};

/* Lists the runs in every workspace. */
int undo_runs_list(const char *data_dir, struct undo_runs *out, struct bh_err *err);

/* Lists the runs in the innermost workspace that holds a resolved path, which may be none. */
int undo_runs_find(const char *data_dir, const char *path, struct undo_runs *out,
		   struct bh_err *err);

/* These two search the runs of every workspace, and return NULL if there is no such run. */

/* Finds one that is going on, and can change some of the same files as run. */
const struct undo_run *undo_runs_find_live(const struct undo_runs *all, const struct undo_run *run);

/* Finds the last that began after run, in a workspace that holds that run's own. */
const struct undo_run *undo_runs_find_outer(const struct undo_runs *all,
					    const struct undo_run *run);

/* Suits bh_auto. */
void undo_runs_free(struct undo_runs *runs);

static inline const char *undo_workspace(const struct undo_run *run)
{
	return run->record->roots[0];
}

/* Adds a run with an empty journal, and locks its folder. It fills in version, number and time. */
int undo_run_begin(const char *data_dir, const Undo__Run *record, struct undo_run *out,
		   struct bh_err *err);

/* Accepts a run that is { .fd = -1 }. Suits bh_auto. */
void undo_run_free(struct undo_run *run);

/* Loads the journal. To write, it takes the lock first, and fails with -EBUSY if another has it. */
int undo_run_open(struct undo_run *run, bool to_write, struct bh_err *err);
void undo_run_close(struct undo_run *run);

/* Tells whether its journal is being written. */
bool undo_run_is_live(const struct undo_run *run);

/* Tells, without loading the journal, whether it is sure that there is nothing to undo. */
bool undo_run_is_spent(const struct undo_run *run);

int undo_run_save(const struct undo_run *run, struct bh_err *err);

/* prune.c */

#define UNDO_KEPT_PER_WORKSPACE 10
#define UNDO_KEPT_RUNS 100
#define UNDO_KEPT_BYTES (4 * BH_GIB)

/*
 * Removes old runs that nobody uses, until the rest are within those counts. They may take
 * most_bytes, and a run whose own limit is higher adds that limit.
 */
void undo_runs_prune(const char *data_dir, uint64_t most_bytes);
