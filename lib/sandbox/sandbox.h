/*
 * The supervisor of one sandbox: a VM, and the containers in it. The CLI's daemon and the shim both
 * run this, so the lifecycle exists once. Every call may block, and may come from any thread. The
 * caller is trusted; the guest and the VM's processes are not.
 *
 * A process's status is that of its stand-in, which the stand-in's parent reaps.
 */
#pragma once

#include "base/err.h"
#include "policy/policy.pb-c.h"
#include "protocol/agent.pb-c.h"
#include "protocol/checkpoint.pb-c.h"
#include "runc/standin.h"
#include "runc/state.h"
#include "settings/settings.h"

struct sandbox;
struct container;
struct audit;

struct sandbox_config {
	const struct settings *settings; /* must outlive the sandbox */

	/*
	 * Called on the sandbox's own thread, before the exit that the kill causes. Without it, the
	 * kill is shown in the host's cgroup, where the callers of a CLI look for it.
	 */
	void (*oom)(void *context, struct container *container);
	void *context;

	/* Warnings about the guest's files go to the first container's stderr, besides the log. */
	bool show_notices;
};

/* The VM starts with the first container, and lives in that container's cgroup and network. */
struct sandbox *sandbox_new(const struct sandbox_config *config);

/*
 * Ends the VM, after waiting at most grace_ms for the stand-ins to finish. Processes that still
 * run end as if by SIGKILL, and calls in flight fail.
 */
void sandbox_stop(struct sandbox *sandbox, int grace_ms);

/* Stops it. Release every container first. */
void sandbox_free(struct sandbox *sandbox);

/* For a sandbox that runs one command for a person who waits. Nothing can connect to it. */
struct one_command {
	const Policy__File *rules; /* checked */
	const char *origin;	   /* of the rules, for messages */
	const char *image;	   /* optional: the folder beneath the overlay that is its root */
	int notice_fd; /* where the person hears of refusals; it must outlive the sandbox */
};

struct container_config {
	struct state *state;	 /* fresh from state_create */
	Oci__Spec *spec;	 /* as oci_spec_load leaves it */
	const char *bundle;	 /* absolute */
	struct standin *standin; /* for the first process */
	bool systemd_cgroup;
	bool no_new_keyring;
	const struct one_command *command;  /* optional */
	const Checkpoint__Options *restore; /* optional: what container_start is to restore */
};

/*
 * Takes state, spec and the stand-in's link. After a failure the stand-in is dead, though not
 * reaped, and the state is destroyed; if this was the first container, the sandbox has stopped.
 */
int container_create(struct sandbox *sandbox, const struct container_config *config,
		     struct container **out, struct bh_err *err);

/* A call that does not suit the container's status fails with EBUSY, in runc's words. */
int container_start(struct container *container, struct bh_err *err);
int container_pause(struct container *container, struct bh_err *err);
int container_resume(struct container *container, struct bh_err *err);

/* Those refusals, for a caller that knows only the status. */
int container_refuse(enum container_status status, struct bh_err *err); /* always fails */
int container_refuse_start(enum container_status status, struct bh_err *err);
int container_refuse_exec(enum container_status status, bool ignore_paused, struct bh_err *err);

/* -ESRCH once its first process has exited. With all, every process gets it, and none is no error.
 */
int container_signal(struct container *container, int signal, bool all, struct bh_err *err);

/* Signals the process group that is led by the process of that stand-in. */
int container_signal_group(struct container *container, pid_t standin_pid, int signal,
			   struct bh_err *err);

struct exec_config {
	const Oci__Process *process; /* checked */
	struct standin *standin;
	const char *cgroup; /* optional: beneath the container's, in the guest */
	bool ignore_paused;
};

/* Takes the stand-in's link. *number names the process from then on. */
int container_exec(struct container *container, const struct exec_config *config, uint32_t *number,
		   struct bh_err *err);

/* Changes the limits that are set in changes. */
int container_update(struct container *container, const Oci__Resources *changes,
		     struct bh_err *err);

/* Waits until it has had more OOM kills than *count, or has stopped. False after timeout_ms. */
bool container_await_oom(struct container *container, uint64_t *count, int timeout_ms);

/* The caller frees *out with bh_message_free. */
int container_stats(struct container *container, Agent__ContainerStats **out, struct bh_err *err);
int container_processes(struct container *container, Agent__ProcessList **out, struct bh_err *err);

/* The host's pids of its live stand-ins, the first process's first. The caller frees *out. */
size_t container_standins(struct container *container, pid_t **out);

enum container_status container_status(struct container *container);
/* Its sandbox's, or NULL if that has no policy. */
struct audit *container_audit(const struct container *container);

const char *container_id(const struct container *container);

/* Of its sandbox. */
bool container_is_first(const struct container *container);

/* The number of its first process. */
uint32_t container_number(const struct container *container);

/*
 * Kills what is left of it and destroys its state. Deleting the first container stops the sandbox.
 * It can be repeated after a failure.
 */
int container_delete(struct container *container, struct bh_err *err);

/* container_create gives one reference. Releasing a container does not delete it. */
struct container *container_hold(struct container *container);
void container_release(struct container *container);
BH_DEFINE_AUTO(struct container *, container_release)

/* Each gives -ESRCH once the process has exited. */
int sandbox_signal(struct sandbox *sandbox, uint32_t number, int signal, struct bh_err *err);
int sandbox_resize(struct sandbox *sandbox, uint32_t number, uint16_t rows, uint16_t columns,
		   struct bh_err *err);

/* Gives the background jobs of an exec that has exited grace_ms to close its output, then cuts it.
 */
void sandbox_end_output(struct sandbox *sandbox, uint32_t number, int grace_ms);
