/* The ledgers of the repositories that a survey found, and the history that each gives. */
#pragma once

#include "git/history.h"
#include "review/record.h"
#include "review/survey.h"

/* Updates and stores them all. A sandbox may have moved the refs in a suspect folder. */
int review_update_ledgers(int records_fd, const struct review_survey *survey,
			  const struct review_paths *suspect, struct bh_err *err);

/* The ledger of one work tree at a time. Starts with the first two set. */
struct review_ledger {
	int records_fd;
	const struct review_survey *survey;
	const struct review_repository *repository;
	Review__Record *record; /* NULL if none is stored */
	struct git_history *history;
	bool changed;
};

/* Turns to the work tree that has a path. Returns the path relative to it, or NULL if it has no
 * ledger. */
const char *review_ledger_turn(struct review_ledger *ledger, const char *path);

/* May return NULL. */
struct git_history *review_ledger_history(struct review_ledger *ledger);

/* Notes that the user has accepted what the host now has at a path. */
void review_ledger_approve(struct review_ledger *ledger, const char *path);

/* Suits bh_auto. */
void review_ledger_close(struct review_ledger *ledger);
