/* What the user reads about held changes. A sandbox chose the names, so each is quoted. */
#pragma once

#include "review/review.h"

/* Returns a change's path as one safe line, relative to the workspace. The caller frees it. */
char *report_name(const struct review *review, const struct review_change *change);

/* These print to stdout. */
void report_line(const struct review *review, const struct review_change *change);
int report_diff(const struct review *review, const struct review_change *change);
void report_json(const struct review *review, const bool *chosen);

/* Says on stderr what still waits at the end of a run. */
void report_waiting(const struct review *review);
