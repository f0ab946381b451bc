/* A program of the operator's that takes a process's output: containerd's binary:// streams. */
#pragma once

#include "base/err.h"

struct logger_labels {
	const char *id;
	const char *name_space;
};

/*
 * Returns its pidfd once it is ready, and sets out to the pipes for stdout and stderr. It is ready
 * when it writes to its descriptor 5 or, unless must_confirm, when it closes that.
 */
int logger_start(char *const *argv, const struct logger_labels *labels, bool must_confirm,
		 int out[static 2], struct bh_err *err);

/* Once its pipes are closed: lets it finish, and reaps it. Takes the pidfd, which may be -1. */
void logger_stop(int *pidfd);
