/* Work in a running named sandbox. All that comes back is its guest's, and hostile. */
#pragma once

#include "named/named.h"
#include "supervisor/client.h"

struct named_command {
	char *const *args; /* ends with NULL */

	/* The rest is optional. The sandbox's defaults fill in for these three. */
	const char *user; /* USER[:GROUP], by name or number */
	const char *working_dir;
	char *const *env; /* NAME=VALUE; ends with NULL */

	const Oci__ConsoleSize *terminal; /* it gets one, of this size */
	bool joined_output;
	bool suspendable;    /* Ctrl-Z on that terminal stops it: see named_await_suspension */
	bool confirms_input; /* as named/input.h needs it */
	const mode_t *umask;
	uint64_t timeout_ms;
	uint32_t grace_ms;	/* it then gets SIGTERM, and is killed only this much later */
	Agent__Builtin builtin; /* runs this, in the place of a program */
};

/* The arguments that run the sandbox's shell. */
extern char *const named_shell[];

/*
 * Starts a command. Its output ends when it exits, and what its background jobs write later is
 * discarded. Its process group is killed if *out is closed before that.
 */
int named_exec(const struct named_link *link, const struct named_command *command,
	       struct supervised *out, struct bh_err *err);

/* Finds the latest command that a pause or a snapshot has left with nobody attached. */
int named_find_detached(const struct named_link *link, Sandbox__V1__DetachedExec **out,
			struct bh_err *err);

/* Returns the exit status, or 128 + N for signal N. A pause gives BH_REASON_PAUSED. */
int named_wait(const struct named_link *link, const struct supervised *process, struct bh_err *err);

/*
 * Does the same, and gives what the supervisor has said, if anything, also of a failure. A stream
 * that is shorter than its output says was cut off by the end of the sandbox.
 */
int named_await_exit(const struct named_link *link, const struct supervised *process,
		     Sandbox__V1__Exit **out, struct bh_err *err);

/* Waits until Ctrl-Z has stopped it, and gives the size of its output. Fails once it has exited. */
int named_await_suspension(const struct named_link *link, const struct supervised *process,
			   uint64_t *output_bytes, struct bh_err *err);

struct named_copy {
	const char *source, *destination;
	const char *user; /* optional: the owner of what is copied in */
};

/* Each copies as cp -r would, and says on stderr what it left out. SIGPIPE must be ignored. */
int named_copy_in(const struct named_link *link, const struct named_copy *copy, struct bh_err *err);
int named_copy_out(const struct named_link *link, const struct named_copy *copy, mode_t umask,
		   struct bh_err *err);
