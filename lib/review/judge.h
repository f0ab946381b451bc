/* Decides which held changes are provably harmless. When in doubt, a change is not. */
#pragma once

#include "git/history.h"
#include "review/changes.h"
#include "review/survey.h"

/* A change, with both its versions. */
struct review_case {
	const struct review_survey *survey;
	struct review_change *change;
	struct bh_buf old, new;
};

/* Returns false if the change is one that only a person can judge. */
bool review_case_open(const struct review_survey *survey, struct review_change *change,
		      struct review_case *out);

/* Suits bh_auto. */
void review_case_close(struct review_case *subject);

/* Judges a change by what the file is and says, as git's own allow. It may set the change's note.
 */
bool review_content_is_harmless(struct review_case *subject);

/* Judges the two versions as git's configuration. */
bool review_settings_are_harmless(const struct review_case *subject);

/* Judges a change to a file in a work tree, by the history. path is relative to top. */
bool review_version_is_harmless(struct review_case *subject, struct git_history *history,
				const char *top, const char *path);
