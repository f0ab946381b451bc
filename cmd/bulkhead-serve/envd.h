/* Starting a sandbox's envd. Each takes its run folder. Nothing that envd says is looked at. */
#pragma once

#include "base/err.h"

/* Whether that worked shows on the next connection. */
int envd_start(int dir_fd, struct bh_err *err);

/*
 * Starts envd unless it runs, and has it run a shell that does nothing. The first real command then
 * finds its pages in memory. logs_in has the shell read its profile, as those of the SDKs do.
 */
int envd_rehearse(int dir_fd, bool logs_in, struct bh_err *err);
