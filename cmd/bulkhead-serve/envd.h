/* Starting a sandbox's envd. Each takes its run folder. Nothing that envd says is looked at. */
#pragma once

#include "base/err.h"

/* Whether that worked shows on the next connection. */
int envd_start(int dir_fd, struct bh_err *err);

/*
 * Starts envd unless it runs, and has a login shell run a script, so that the first real command
 * finds its pages in memory. With no script, the shell does nothing and reads no profile.
 */
int envd_rehearse(int dir_fd, const char *script, struct bh_err *err);
