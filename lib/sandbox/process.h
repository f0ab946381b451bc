/*
 * A process in a guest: three streams and a status. It is a container's init, or an exec. The
 * sandbox lists it from process_new until process_remove, and an init for as long as its container.
 * Every call may block, and may come from any thread.
 */
#pragma once

#include "base/err.h"
#include "base/fd.h"
#include "protocol/agent.pb-c.h"

struct container;
struct process;
struct sandbox;

/* The status of a process whose sandbox failed under it. */
#define PROCESS_FAILURE_STATUS 255

/* The status of a process that ran out of time, as from timeout(1). */
#define PROCESS_TIMEOUT_STATUS 124

struct process_exit {
	int status;	     /* the exit status, or 128 + the signal */
	const char *failure; /* what went wrong around the process, or NULL */
	/*
	 * Where the exec's own output ends, in each stream that a background job still has open;
	 * or NULL. The other streams end by themselves. It is the guest's word.
	 */
	const Agent__OutputOffsets *output;
};

/* Each function is optional. The first two run under the sandbox's lock, and must not block. */
struct process_listener {
	/* Reports the exit. A second report follows if the guest ends, which may cut the output. */
	void (*exited)(void *context, const struct process_exit *exit);
	/* Reports a SIGKILL. Returns true if the owner will end the process whatever the guest
	 * does. */
	bool (*killed)(void *context);

	/* Waits until so much output is safe with its reader, before a checkpoint ends the process.
	 */
	int (*flush)(void *context, const Agent__OutputOffsets *output, struct bh_err *err);
	/* Frees the context, once the last reference to the process is gone. */
	void (*release)(void *context);
};

struct process_owner {
	const struct process_listener *listener; /* optional */
	void *context;
};

/* Declares an exec, and gives a reference. name may be NULL. On failure the owner hears nothing. */
int process_new(struct container *container, const char *name, const struct process_owner *owner,
		struct process **out, struct bh_err *err);

struct process *process_hold(struct process *process);
void process_release(struct process *process);
BH_DEFINE_AUTO(struct process *, process_release)

/* Each gives a reference to a listed process, or NULL. */
struct process *process_find(struct sandbox *sandbox, uint32_t number);
struct process *process_find_named(struct container *container, const char *name);

/* References to processes, oldest first. */
struct process_list {
	struct process **items;
	size_t count;
};

struct process_list process_list_execs(struct container *container);

/* Releases them. Suits bh_auto. */
void process_list_free(struct process_list *list);

struct process_stdio {
	bool terminal;
	bool joined_output; /* stderr goes to stdout's pipe, so that their order is kept */
	bool suspendable;   /* for an exec that Ctrl-Z stops: see process_await_suspension */
	/*
	 * For an exec without a terminal: the owner's death closes no stream, which the program
	 * would take for the end of its input. Instead process_end kills its whole process group.
	 */
	bool owns_group;
};

/*
 * Connects the streams, before the process is created, and gives the caller their sockets: stdin,
 * stdout, and stderr unless that shares stdout. End stdin with shutdown(2).
 */
int process_open_streams(struct process *process, const struct process_stdio *stdio,
			 struct bh_fds *out, struct bh_err *err);

/* Lets the outputs of a process that owns its group close, since the owner has gone. */
void process_abandon_output(struct process *process);

struct exec_config {
	const Oci__Process *spec; /* checked */
	const char *cgroup;	  /* optional: beneath the container's, in the guest */
	bool ignore_paused;	  /* wait for the resume, instead of failing */
	uint64_t timeout_ms;	  /* after which its process group is killed; 0 for none */
	uint32_t grace_ms;	  /* it then gets SIGTERM, and is killed only this much later */
	const Agent__ProcessOptions *options; /* optional */
};

/* Runs an exec whose streams are open. */
int process_exec(struct process *process, const struct exec_config *config, struct bh_err *err);

/* Takes the AGENT_SIGNAL flags of guest/client.h. -ESRCH once it has exited, unless with ALL. */
int process_signal(struct process *process, int signal, unsigned flags, struct bh_err *err);

/* -ESRCH once it has exited. */
int process_resize(struct process *process, uint16_t rows, uint16_t columns, struct bh_err *err);

/* Waits for the exit. False after timeout_ms. What *out points to lasts as long as the process. */
bool process_wait(struct process *process, int timeout_ms, struct process_exit *out);

/* Waits until Ctrl-Z has stopped it, and gives the size of its output. -ESRCH once it has exited.
 */
int process_await_suspension(struct process *process, uint64_t *output_bytes, struct bh_err *err);

/*
 * Says that the owner has no more use for the process. If it has not exited it is killed, and
 * counts as killed whatever the guest does. The audit log gets its status. It can be repeated.
 */
void process_end(struct process *process);

/* Ends an exec, and takes it off the list. False if it was not listed. */
bool process_remove(struct process *process);

/* Says whether its program was run, even if that has exited since. */
bool process_has_started(struct process *process);
bool process_is_init(const struct process *process);

/* Returns the number that names it in its sandbox, for good. */
uint32_t process_number(const struct process *process);
struct container *process_container(const struct process *process);

/* Returns the owner's context if the owner has this listener, or else NULL. */
void *process_context(const struct process *process, const struct process_listener *listener);
