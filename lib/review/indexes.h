/*
 * git trusts the paths in its index. One that says .git/hooks/pre-commit, or ../.bashrc, has the
 * next `git checkout .` write that file. An index changes too often to be held, so it is checked.
 */
#pragma once

#include "review/landmarks.h"
#include "review/survey.h"

/*
 * Turns each unsafe index into a held change, and returns how many. The run began at started_ns.
 * Their stores are added to the landmarks.
 */
int review_check_indexes(const struct review_survey *survey, int64_t started_ns,
			 struct review_landmarks *landmarks, struct bh_err *err);
