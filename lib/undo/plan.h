/*
 * Undoing a run. A survey compares each path in its journal with what is there now. A decision then
 * says which paths can go back, and nothing changes before that is applied.
 */
#pragma once

#include "undo/place.h"

/* How somebody other than the run has changed a path. */
enum undo_conflict {
	UNDO_NO_CONFLICT,
	UNDO_CHANGED_SINCE,
	UNDO_CHANGED_DURING,
	UNDO_ADDED_TO, /* it is a folder that must go, and holds files that are not the run's */
	UNDO_CUT_OFF,  /* there is no telling, since the run or an undo ended in mid-change */
};

/* Why a path cannot go back, even by force. */
enum undo_obstacle {
	UNDO_NO_OBSTACLE,
	UNDO_OVER_CAP,
	UNDO_NO_COPY,
	UNDO_APPENDED, /* the run only added to it, but what it added to may be gone */
	UNDO_DAMAGED,
	UNDO_OUTSIDE,
	UNDO_UNREADABLE,
	UNDO_NO_FOLDER,
	UNDO_NOT_EMPTY,
	UNDO_ONLY_COPY, /* it holds a file that has moved here, and cannot move back */
};

struct undo_step {
	struct journal_path *path;
	struct undo_step *parent;	     /* is NULL if the journal lacks the folder */
	struct journal_file *before, *after; /* each is NULL for no file */
	struct journal_stamp now;
	struct journal_file *found; /* what is there now, if it is a known file and no folder */
	bool has_folder;
	bool as_left;
	bool changed; /* by the run, and undo has to deal with it */
	bool exempt;  /* from undo, although the run changed it */
	bool skipped; /* by the decision, or after a failure */
	bool vacated; /* what was there has been moved or removed */
	enum undo_conflict conflict;
	enum undo_obstacle obstacle;
	char *failure;
};

/* What is known of a file that is no folder. */
struct undo_whereabouts {
	struct undo_step *home;	       /* a path that had it before the run */
	struct undo_step *holder;      /* a path that has it now */
	struct undo_step *destination; /* another path at which the run left it */
	char *parked;		       /* where it waits between two paths, or NULL */
	const char *restored;	       /* the first path at which it is back */
	bool wanted;		       /* at a path that does not have it now */
};

/* Starts as { 0 }. */
struct undo_plan {
	struct undo_run *run;
	struct undo_step *steps; /* by path, so a folder comes before its files */
	size_t count;
	struct undo_whereabouts *files; /* by number */
	bool resets_index;		/* git has refreshed an index that will go back */
	bool keeps_objects;		/* the run's git objects stay */
};

#define undo_each_step(step, plan) \
	for (struct undo_step *step = (plan)->steps; step < (plan)->steps + (plan)->count; step++)
#define undo_each_step_backwards(step, plan)                         \
	for (struct undo_step *step = (plan)->steps + (plan)->count; \
	     step > (plan)->steps && step--;)

static inline bool undo_is_dir(const struct journal_file *file)
{
	return file && S_ISDIR(file->state.before.mode);
}

static inline bool undo_is_active(const struct undo_step *step)
{
	return step->changed && !step->skipped;
}

/* survey.c */

/* The run's journal must be open, and stay so. */
void undo_survey(struct undo_run *run, struct undo_plan *out);

/* Suits bh_auto. */
void undo_plan_free(struct undo_plan *plan);

/* Returns NULL if the journal lacks the path. */
struct undo_step *undo_find_step(const struct undo_plan *plan, const char *path);

/* Returns the path in a folder at which a file is parked. The caller frees it. */
char *undo_parking_path(const struct undo_plan *plan, const struct journal_file *file,
			const char *dir, size_t dir_length);

/* decide.c */

/* Finds the obstacles, and marks what is skipped. With force, a conflict is no reason to skip. */
void undo_decide(struct undo_plan *plan, bool force);

/* Tells whether a file can go back as it is, and need not be made anew. */
bool undo_can_reuse(const struct undo_plan *plan, const struct journal_file *file);

/* git.c */

/* Adjusts the steps so that no repository loses objects that it still needs. */
void undo_spare_repositories(struct undo_plan *plan, bool force);

/* apply.c */

/*
 * Takes the steps that are not skipped, and notes each failure in its step. The journal, which must
 * be open to write, then lists only what remains, so an undo can be repeated.
 */
void undo_apply(struct undo_plan *plan);

/* Tells an earlier run's journal that the files which are back are those that it left. */
void undo_carry_over(const struct undo_plan *plan, struct journal *earlier);
