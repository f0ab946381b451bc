/*
 * What the agent offers to its services. It trusts the host and no container.
 *
 * The agent has one thread, because containers are cloned from it and go on using the C library.
 * Its loop never waits for the share or for a container: such work goes into a job.
 */
#pragma once

#include "ttrpc/ttrpc.h"

/* Where the share is mounted, from Setup on. */
#define AGENT_SHARE "/share"

extern struct bh_loop *agent_loop;

/* A row of the table in main.c. Every member is optional. */
struct agent_service {
	const struct ttrpc_service *rpc;
	/* Runs before the guest becomes a template, so it may depend on no tenant. */
	int (*boot)(struct bh_err *err);
};

/* A vsock port that only the host can connect to. */
struct agent_listener {
	uint32_t port;
	void (*connected)(uint32_t host_port, int fd); /* takes the non-blocking socket */
	struct bh_watch watch;
};

/*
 * Checks that a driver has found the vsock device. Without one, listening succeeds but nobody
 * calls.
 */
int agent_check_vsock(struct bh_err *err);

/* Listens on a port for the rest of the agent's life. Set port and connected first. */
int agent_listen(struct agent_listener *listener, struct bh_err *err);

/* Takes the connections that have arrived, without waiting for the loop's next turn. */
void agent_accept_all(struct agent_listener *listener);

/* Connects to a port of the host's, waits for its answer, and returns a non-blocking socket. */
int agent_dial_host(uint32_t port, struct bh_err *err);

/*
 * Loads a module, by name or alias, with those that it needs. It reads the share, so it is for
 * jobs. The kernel does the same by itself for whatever it knows to ask for.
 */
int agent_load_module(const char *name, struct bh_err *err);

/* A child of the agent, which reaps every process: nobody else may wait for one. */
struct agent_child {
	pid_t pid;					       /* 0 once it is reaped */
	void (*exited)(struct agent_child *child, int status); /* 128 + N for signal N */
	void (*stopped)(struct agent_child *child);	       /* optional */
	struct agent_child *prev, *next;
};

/* Calls child->exited when the process ends. Set pid and exited first. */
void agent_child_watch(struct agent_child *child);
void agent_child_forget(struct agent_child *child);

/* Work that may block, done in a forked copy of the agent. */
struct agent_job {
	/* May point *reply at a message of reply_type. Nothing that it allocates needs freeing. */
	int (*run)(const void *argument, void **reply, struct bh_err *err);
	const void *argument;
	const ProtobufCMessageDescriptor *reply_type;
	int keep_fd; /* above 2, the one descriptor of the agent's that stays open */
};

/* Answers the call with the job's outcome. Returns what a ttrpc handler should. */
int agent_job_answer(struct ttrpc_call *call, const struct agent_job *job, struct bh_err *err);
