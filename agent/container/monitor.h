/*
 * A monitor lets Ctrl-Z work on a program. The kernel ignores that key for a process group that has
 * no parent in its session, as with a program that leads one. So the monitor leads the session, and
 * runs the program as its foreground job, as a shell would. It passes signals on, stops when the
 * program does, and exits with its status.
 */
#pragma once

#include "base/err.h"

/* Turns this session leader into the monitor. It returns only in the child that is to exec. */
int monitor_fork(struct bh_err *err);
