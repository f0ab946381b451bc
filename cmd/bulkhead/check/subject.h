/* A container of a trial, in which bulkhead-selftest answers requests. Its answers are untrusted.
 */
#pragma once

#include "check/trial.h"

struct subject_config {
	uint32_t memory_mib;	  /* 0 for no limit */
	const char *network_path; /* NULL for a new, empty namespace */
	bool shares_network;	  /* it has the trial's own instead */
};

struct subject {
	const struct trial *trial;
	char id[32];
	struct trial_command command;
	char answer[512]; /* the latest, without its "ok" */
};
#define SUBJECT_NONE ((struct subject){ .command = TRIAL_COMMAND_NONE })

/* Begins a `bulkhead run`, and does not wait for it. config may be NULL. */
int subject_start(struct subject *subject, const struct trial *trial,
		  const struct subject_config *config, struct bh_err *err);

/* Sends a request. If the container has ended, subject_listen finds that out. */
void subject_tell(struct subject *subject, const char *request);

/* Waits for an answer, and fails if that is a failure. */
int subject_listen(struct subject *subject, struct bh_err *err);

/* Sends a request and waits for its answer. */
int subject_ask(struct subject *subject, const char *request, struct bh_err *err);

/* Checkpoints it, which ends its guest, and begins to restore it in a new one. */
int subject_move(struct subject *subject, struct bh_err *err);

/* Has it exit, and fails unless it does so cleanly. */
int subject_finish(struct subject *subject, struct bh_err *err);

/* Leaves an unfinished container for trial_sweep. Suits bh_auto. */
void subject_close(struct subject *subject);
