/* A process that the host has asked for, as the agent sees it: from its launch to its exit. */
#pragma once

#include "agent/agent.h"
#include "agent/container/launch.h"

struct process;

struct process_ops {
	/* A first process waits to be started. */
	void (*ready)(struct process *process);
	/* Its program runs, or with err it never will. Called once, and before exited. */
	void (*launched)(struct process *process, const struct bh_err *err);
	/* Optional. It was stopped by a signal. */
	void (*stopped)(struct process *process);
	/* The last call. The owner frees the process. */
	void (*exited)(struct process *process, int status);
};

struct process {
	uint32_t number;
	const struct process_ops *ops;
	void *owner;

	struct agent_child child;
	int pidfd;
	struct bh_watch control; /* until it is launched */
	bool ready;
	bool discards_late_output;
	struct stream *streams[3];
	int terminal_fd;
	uint64_t pipe_inodes[3]; /* without a terminal */

	struct ttrpc_call *call; /* the owner's: the request that waits for the launch */
	bool announced;		 /* the owner's: the host knows that it exists */
	struct process *prev, *next;
};

/* Claims the streams, which end when it is freed. */
struct process *process_new(uint32_t number, const Agent__Stdio *stdio);
void process_free(struct process *process);
BH_DEFINE_AUTO(struct process *, process_free)

/* Set ops and owner first. Fills in the launch's descriptors. Pipes belong to stdio_uid. */
int process_launch(struct process *process, struct launch *launch, uid_t stdio_uid,
		   struct bh_err *err);

/* Lets a first process that is ready run its program. */
int process_start(struct process *process, struct bh_err *err);

/* Where its output streams will be once all that has been written so far is sent. */
Agent__OutputOffsets process_output_offsets(struct process *process);

/*
 * After its exit: leaves the pipes that are still open to the container's background jobs. Returns
 * the offsets of those streams alone.
 */
Agent__OutputOffsets process_disown_output(struct process *process, uint32_t container);

/* NULL, with -ESRCH in err, unless it has been launched and has not exited. */
struct process *process_find(uint32_t number, struct bh_err *err);
