/* What create and run share: from a bundle to a created container. */
#pragma once

#include "caller.h"
#include "protocol/supervisor.pb-c.h"

struct creation_args {
	struct caller_args caller;
	const char *bundle;
	bool no_pivot;
	bool no_new_keyring;

	/* run's */
	bool keep;
	bool no_subreaper;

	const Checkpoint__Options *restore;
};

#define CREATION_OPTIONS                                                            \
	CLI_STRING("bundle", 'b', struct creation_args, bundle, "DIR",              \
		   "the bundle (default: the current directory)"),                  \
		CALLER_OPTIONS(struct creation_args),                               \
		CLI_FLAG("no-new-keyring", 0, struct creation_args, no_new_keyring, \
			 "make no session keyring for the container"),              \
		CLI_FLAG("no-pivot", 0, struct creation_args, no_pivot,             \
			 "never needed: the host's root is not the one that the container leaves")

struct creation {
	struct caller caller;
	struct state *state;
	int supervisor_pidfd; /* -1 for a mate */
	bool created;
};
#define CREATION_NONE ((struct creation){ .caller = CALLER_NONE, .supervisor_pidfd = -1 })

/* A failure leaves nothing behind. */
int creation_begin(struct creation *creation, const struct cli_call *call, struct bh_err *err);

/* Starts it. Unless detached: waits, removes it unless it is kept, and returns its status. */
int creation_run(struct creation *creation, bool keep, struct bh_err *err);

/* The container lives on. Suits bh_auto. */
void creation_close(struct creation *creation);
