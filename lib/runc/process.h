/*
 * Ties a sandbox's process to its stand-in (standin.h). The stand-in gets the process's streams and
 * hears of its exit; a thread passes on the stand-in's signals, and ends the process when it ends.
 */
#pragma once

#include "runc/standin.h"
#include "sandbox/process.h"

struct runc_container;
struct runc_process;

struct runc_process_ops {
	/* Reports that the stand-in is ending, on the process's thread. Optional. */
	void (*ended)(struct runc_process *process);
	/* Frees the structure in which the process is embedded. */
	void (*free)(struct runc_process *process);
	bool kept; /* an exec stays listed after its end, until the owner removes it */
};

enum runc_flush {
	RUNC_FLUSH_PENDING,
	RUNC_FLUSH_DONE,
	RUNC_FLUSH_STALLED,
};

/* The owner allocates it zeroed, and sets ops. It lasts as long as the sandbox's process. */
struct runc_process {
	const struct runc_process_ops *ops;
	struct runc_container *container;
	struct process *process;
	bool is_init;

	/* Under the container's lock. */
	pid_t pid; /* of the stand-in, or 0 before there is one */
	bool joined_output;
	int link_fd;   /* -1 before, and after its end */
	bool followed; /* the caller has been told of it, so a failure is the stand-in's to report
			*/
	bool served;   /* its thread is running */
	enum runc_flush flush;
	struct bh_fds background_streams; /* which the init's stand-in copies */
	bool background_cut;
	struct runc_process *next; /* among those that are served */
};

/* Allocates one for an owner that has nothing to add to it. */
struct runc_process *runc_process_alloc(void);

/* Declares an exec, and gives a reference to process->process. name may be NULL. */
int runc_process_new(struct runc_process *process, struct runc_container *container,
		     const char *name, struct bh_err *err);

/* Runs it, and takes the stand-in's link. After a failure the process has ended. */
int runc_process_exec(struct runc_process *process, const struct exec_config *config,
		      struct standin *standin, struct bh_err *err);

/* Returns NULL for a process that is not one of these. */
struct runc_process *runc_process_of(const struct process *process);

/* Returns the stand-in's pid while the process is alive, or else 0. */
pid_t runc_process_live_pid(struct process *process);

/* Has the stand-in write a warning to its stderr. */
void runc_process_notify(struct runc_process *process, const char *text);

/*
 * Gives the background jobs of an exec that has exited grace_ms to close its output, then cuts it.
 */
void runc_process_end_output(struct runc_process *process, int grace_ms);

/* The rest is for container.c, which takes an init through these steps in this order. */

struct process_owner runc_process_init(struct runc_process *process,
				       struct runc_container *container);
void runc_process_take_link(struct runc_process *process, struct standin *standin);

/* Optional. Puts the stand-in in the cgroup, the network and this mount namespace, for hooks. */
int runc_process_stage(struct runc_process *process, int mounts_fd, struct bh_err *err);

/* Gives the stand-in its streams, and has it enter the cgroup and the container's namespaces. */
int runc_process_attach(struct runc_process *process, struct process_stdio stdio,
			struct bh_err *err);

/* Waits until the stand-in has done so. */
int runc_process_await_standin(const struct runc_process *process, struct bh_err *err);

/* Starts its thread, once the guest agent knows the process. */
int runc_process_follow(struct runc_process *process, struct bh_err *err);

/* Makes the thread of each process end as if its stand-in had, now and later. It does not wait. */
void runc_process_dismiss_all(struct runc_container *container);
