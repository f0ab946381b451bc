/* What the host's scheduler has seen of a process's threads. */
#pragma once

#include <sys/types.h>

#include "base/macro.h"

/* Starts as { 0 }. The times stay 0 on a kernel that keeps no such statistics. */
struct activity {
	int64_t running_ns;
	int64_t starved_ns; /* spent waiting for a CPU */
	bool awake;	    /* a thread now runs, is stopped, or waits for a CPU or a disk */
};

void activity_add(struct activity *total, pid_t pid);

/* Says whether the threads all but slept between two samples that are a second apart. */
bool activity_was_idle(const struct activity *before, const struct activity *after);
