/* A workspace's held changes, from the start of a run to the user's verdict. */
#pragma once

#include "review/changes.h"
#include "review/landmarks.h"
#include "review/record.h"

struct review {
	const char *workspace;
	struct review_paths roots; /* it, and the other folders that its sandboxes could write */
	struct review_changes changes;

	/* The rest is private. */
	int records_fd;
	Review__Record *record;
	struct review_landmarks landmarks;
	struct review_paths suspect; /* the roots of all runs that are not settled */
};

/* Finds the changes. roots may add folders. No other process settles until review_unlock. */
int review_open(const char *data_dir, const char *workspace, const struct review_paths *roots,
		struct review **out, struct bh_err *err);
void review_close(struct review *review);
BH_DEFINE_AUTO(struct review *, review_close)

void review_unlock(struct review *review);

/* Returns the nearest workspace or work tree at or above a folder, or else the folder. */
char *review_find_workspace(const char *data_dir, const char *folder);

/* Notes that a run begins, and lists what it must hold besides the defaults. */
int review_begin_run(struct review *review, struct review_paths *hold, struct bh_err *err);

/* Whether a run has not been settled. It may be going on, or may have been killed. */
bool review_is_unsettled(const struct review *review);

/* Accepts the harmless changes, except where a sandbox runs. Returns how many. */
int review_settle(struct review *review, struct bh_err *err);

/* Gives the changes their notes. */
int review_annotate(struct review *review, struct bh_err *err);

enum review_verdict {
	REVIEW_LATER,
	REVIEW_ACCEPT,
	REVIEW_DROP,
};

/*
 * Carries out a verdict for each change. failed is called where it cannot, and that verdict becomes
 * REVIEW_LATER. review->changes then lists what is left.
 */
int review_decide(struct review *review, enum review_verdict *verdicts,
		  void (*failed)(const struct review_change *change, enum review_verdict verdict,
				 const struct bh_err *why, void *context),
		  void *context, struct bh_err *err);
