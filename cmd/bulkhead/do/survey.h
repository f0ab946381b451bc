/* Joins a view of the host to a plan. */
#pragma once

#include "do/plan.h"
#include "view/view.h"

struct do_survey {
	struct view view;
	char *home; /* the host's */
	char **writable;
	size_t writable_count;
	struct policy *policy;
};

/* Starts an empty view, in which all that the plan shares for writing so far is untrusted. */
int do_survey_begin(const struct do_plan *plan, struct do_survey *survey, struct bh_err *err);

/* Adds what the view has gained to the plan. */
void do_survey_apply(struct do_survey *survey, struct do_plan *plan);

/* Suits bh_auto. */
void do_survey_free(struct do_survey *survey);
