/* A sequence of steps that can be cancelled between any two, and whose times are logged. */
#pragma once

#include "base/err.h"

struct step {
	const char *name;
	int (*run)(void *context, struct bh_err *err);
};

/*
 * Runs steps, which end with { 0 }, up to the first that fails. check is asked before each and
 * after a failure, and its error wins, since a cancellation is then the cause.
 */
int steps_run(const struct step *steps, int (*check)(void *context, struct bh_err *err),
	      void *context, struct bh_err *err);
