/* A process that the host has asked for, as the agent sees it: from its launch to its exit. */
#pragma once

#include "agent/agent.h"
#include "agent/container/launch.h"

struct process;

struct process_ops {
	/* Called when a first process is built, and waits to be started. */
	void (*ready)(struct process *process);
	/* Called once, before exited: the program runs, or with err it never will. */
	void (*launched)(struct process *process, const struct bh_err *err);
	/* Optional. Called when a signal has stopped the process. */
	void (*stopped)(struct process *process);
	/* Called last. The owner frees the process. */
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
	bool discards_late_output, confirms_input;
	bool monitored; /* child is a monitor, and the program is its terminal's foreground job */
	struct stream *streams[3];
	int terminal_fd;
	uint64_t pipe_inodes[3]; /* without a terminal */

	struct ttrpc_call *call; /* the owner's: the request that waits for the launch */
	bool announced;		 /* the owner's: the host knows that it exists */
	struct process *prev, *next;
};

/* Makes a process, and claims its streams, which end when it is freed. */
struct process *process_new(uint32_t number, const Agent__Stdio *stdio);
void process_free(struct process *process);
BH_DEFINE_AUTO(struct process *, process_free)

/*
 * Starts the process, and fills in the launch's descriptors. Set ops and owner first. stdio_uid
 * owns its pipes.
 */
int process_launch(struct process *process, struct launch *launch, uid_t stdio_uid,
		   struct bh_err *err);

/* Lets a first process that is ready run its program. */
int process_start(struct process *process, struct bh_err *err);

/* Returns the offsets that its output will have reached once all that it has written is sent. */
Agent__OutputOffsets process_output_offsets(struct process *process);

/*
 * Leaves an exited process's open pipes to the container's background jobs. Returns the offsets of
 * those streams alone. If it discards late output, it leaves none, and returns the offsets of all.
 */
Agent__OutputOffsets process_disown_output(struct process *process, uint32_t container);

/* Finds a process that has been launched and has not exited, or returns NULL with -ESRCH in err. */
struct process *process_find(uint32_t number, struct bh_err *err);
