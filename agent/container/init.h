/* The first process of a named sandbox, which has no program of its own. */
#pragma once

#include <signal.h>

/* Has the init put the container's new host name in /etc/hosts. */
#define INIT_SIGNAL_RENAMED SIGUSR1

/* Makes the root fit to work in. Nothing here is fatal, so that a full disk can be started and
 * cleared. */
void init_prepare(const char *working_dir);

/* Reaps orphans. On SIGTERM it passes that on to every process, and returns once all have ended. */
int init_run(void);
