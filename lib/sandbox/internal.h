/*
 * What the files of lib/sandbox share. A container's operation lock comes before the sandbox's
 * lock, and the sandbox's lock is never held across a call that blocks.
 */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "enforce/enforcer.h"
#include "guest/client.h"
#include "guest/clock_sync.h"
#include "mounts/tree.h"
#include "network/network.h"
#include "resources/resources.h"
#include "sandbox/sandbox.h"

/* The host's vsock ports for a process's streams follow from its number. */
#define FIRST_STDIO_PORT 0x10000
#define PORTS_PER_PROCESS 3

enum guest_phase {
	GUEST_ABSENT,
	GUEST_BOOTING,
	GUEST_READY,
	GUEST_ENDED,
};

struct sandbox {
	struct sandbox_config config;

	/* Set while the first container is created, and constant afterwards. */
	struct container *first; /* holds a reference */
	enum vm_engine engine;
	struct enforcer *enforcer;
	struct resources *resources;
	struct vm *vm;
	struct agent_client *agent;
	struct clock_sync *clock;
	int network_fd;
	struct network *network;

	pthread_mutex_t stop_lock;
	pthread_t threads[2];
	size_t thread_count;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	enum guest_phase phase;
	bool stopping;	       /* we are ending the VM, so its end is no failure */
	struct bh_err failure; /* once there is one */
	uint32_t last_number;
	struct container *containers; /* from their creation until their deletion */
	struct process *processes;
};

struct container {
	struct sandbox *sandbox;
	atomic_uint references;
	uint32_t number;
	Oci__Spec *spec;
	struct tree *tree;

	pthread_mutex_t operation; /* for a change of status or resources, and for these: */
	struct state *state;
	bool in_guest;
	bool has_pod_volumes;
	struct restore *restore; /* until it is started */
	enum container_status status_before_pause;

	pthread_mutex_t write_back_lock;
	bool written_back; /* it has been killed, and its stores are written or given up */

	/* Under the sandbox's lock. */
	enum container_status status;
	uint64_t reported_losses; /* of stores to shared mappings */
	uint64_t oom_kills;
	struct container *prev, *next;
};

/* How a process's caller uses its streams. */
struct process_stdio {
	bool terminal;
	bool suspendable; /* the caller suspends itself when the program is suspended */
};

enum flush_state {
	FLUSH_PENDING,
	FLUSH_DONE,
	FLUSH_STALLED,
};

/*
 * A process in the guest and its stand-in. It lasts until the stand-in has ended, and its
 * background jobs have closed its output.
 */
struct process {
	struct container *container; /* holds a reference */
	uint32_t number;
	pid_t standin_pid;
	int link_fd;
	struct process_stdio mode;
	Agent__Stdio stdio;

	/* Under the sandbox's lock. */
	uint64_t earlier_losses; /* those that had been reported when it began */
	bool followed;
	bool timed_out; /* so its status is settled */
	bool exited;
	int status;
	bool suspended; /* its caller knows that it is stopped */
	enum flush_state flush;
	struct bh_fds background_streams; /* which its container's stand-in copies */
	bool background_cut;
	struct process *prev, *next;
};

/* guest.c: the VM's life, and the conversation with its agent. */

/* Returns while the guest is still booting. */
int guest_launch(struct sandbox *sandbox, struct bh_err *err);
int guest_await_ready(struct sandbox *sandbox, struct bh_err *err);

/* After a failure to reach the VM: if that has ended, replaces err with how. */
int guest_explain(struct sandbox *sandbox, struct bh_err *err);

bool guest_has_ended(struct sandbox *sandbox);

/* Kills the VM, and waits for it and for our threads. */
void guest_stop(struct sandbox *sandbox);

/* process.c */

uint32_t process_next_number(struct sandbox *sandbox);

/* Needs the lock. NULL if there is none. */
struct process *process_find(struct sandbox *sandbox, uint32_t number);

/* Takes the stand-in's link, opens the streams, and has the stand-in enter the container's tree. */
int process_new(struct container *container, uint32_t number, struct standin *standin,
		struct process_stdio stdio, struct process **out, struct bh_err *err);

/* Waits until the stand-in has entered. */
int process_await_standin(struct process *process, struct bh_err *err);

/* Once the agent knows the process: hands it to a thread that serves its stand-in and frees it. */
int process_follow(struct process **process, struct bh_err *err);

/* For a process that is not followed. Its stand-in ends without a word. */
void process_free(struct process *process);
BH_DEFINE_AUTO(struct process *, process_free)

/* Tells the stand-in of one process, or with number 0 of every one. failure may be NULL. */
void process_report_exit(struct sandbox *sandbox, uint32_t number, int status, const char *failure);

/*
 * Lets go of the stand-ins of a container, or of every one, and waits for our threads that serve
 * them. They end as if by SIGKILL, unless they know better, once their output is written.
 */
void process_dismiss(struct sandbox *sandbox, const struct container *container);

/* Waits for the stand-ins of a container, or of every one. False if some are left. */
bool process_await_all(struct sandbox *sandbox, const struct container *container, int timeout_ms);

/* streams.c: a process's stdio, between the guest and its stand-in. */

/* Connects the streams, and gives them to the stand-in. */
int streams_attach(struct process *process, bool joined_output, struct bh_err *err);

/* Tells a stand-in where in its output an exec has exited, or a program was suspended. */
void streams_mark_event(struct sandbox *sandbox, const Agent__Event *event);

/* Gives a stream that a background job still has open, and its file, to the container's stand-in.
 */
void streams_hand_over(struct process *process, struct bh_fds *fds);

/* Waits until those streams have ended, or are cut. */
void streams_await_background(struct process *process);

/* Makes a job's next write to those streams fail. Needs the lock. */
void streams_cut_background(struct process *process);

/*
 * Waits until the output of a container is written, whose processes are held and are about to be
 * killed. It fails if any output or input would be lost.
 */
int streams_flush(struct container *container, struct bh_err *err);
void streams_note_flushed(struct process *process, bool whole);

/* container.c */

/* Returns a reference, or NULL. */
struct container *container_find(struct sandbox *sandbox, uint32_t number);

/* Saves it too. A container that has stopped stays so. Needs the operation lock. */
int container_set_status(struct container *container, enum container_status status,
			 struct bh_err *err);

/* translate.c: the spec in the guest's terms. */

/* Refuses what cannot be honoured in this sandbox. Fills in all but stdio and resources. */
int translate_spec(struct container *container, Agent__CreateRequest **out, struct bh_err *err);
