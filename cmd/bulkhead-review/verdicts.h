/* Getting the user's verdicts, and carrying them out. These return an exit status, or -errno. */
#pragma once

#include "review/review.h"

/* Marks the changes at or beneath the paths that the user typed, or with none all of them. */
int verdicts_choose(const struct review *review, char *const *paths, bool *chosen,
		    struct bh_err *err);

/* Gives the chosen changes one verdict. Only force accepts over a later change on the host. */
int verdicts_give(struct review *review, const bool *chosen, enum review_verdict verdict,
		  bool force, struct bh_err *err);

/* Shows each chosen change, and asks on the terminal. */
int verdicts_ask(struct review *review, const bool *chosen, struct bh_err *err);
