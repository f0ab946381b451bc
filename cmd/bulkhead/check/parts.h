/* The parts of the self-test. Each runs containers of its own, and proves one claim. */
#pragma once

#include "base/buffer.h"
#include "check/report.h"
#include "check/subject.h"

struct part_run {
	const struct trial *trial;
	struct findings *findings;
	struct bh_buf detail; /* what was proved, or why the part was skipped */
};

#define PART_SKIPPED 1

/* Returns 0, PART_SKIPPED or -errno. */
typedef int part_fn(struct part_run *run, struct bh_err *err);

part_fn part_start, part_clones, part_vectors; /* part_cpus.c */
part_fn part_clock, part_restore;	       /* part_clock.c */
part_fn part_files, part_network;	       /* part_data.c */
part_fn part_idle, part_memory;		       /* part_memory.c */

/* selftest.c */

struct selftest {
	bool full;
	char **names; /* of the parts to run, up to a NULL; none means all */
};

/* Fails if it names a part that there is not. */
int selftest_check_names(const struct selftest *selftest, struct bh_err *err);

/* The work for trial_run, given a struct selftest: one container, and with full the parts. */
int selftest_run(struct trial *trial, void *selftest);
