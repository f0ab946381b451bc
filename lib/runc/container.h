/*
 * A container as runc's callers know it, on top of a sandbox's container. It adds a record on disk,
 * the hooks that run on the host, and a stand-in for each process. The supervisor and the shim both
 * use it. Every call may block, and may come from any thread.
 */
#pragma once

#include <stdatomic.h>

#include "base/thread.h"
#include "runc/process.h"
#include "runc/state.h"
#include "sandbox/container.h"

enum runc_role {
	RUNC_OWNER,	 /* the sandbox starts for it */
	RUNC_POD_MEMBER, /* it is in a Kubernetes pod, which ends with its owner */
	RUNC_MATE,	 /* see sandbox/mate.h */
};

/* It lasts as long as its init: keep it with process_hold(container->init->process). */
struct runc_container {
	struct container *core;
	struct sandbox *sandbox;
	struct runc_process *init;
	enum runc_role role;
	atomic_bool owns_sandbox; /* which stops when it is deleted, unless a mate inherits it */
	bool may_inherit;	  /* under mates_lock */
	int standin_pidfd;	  /* of its init */

	pthread_mutex_t operation; /* for a change of status, and for the record */
	struct state *state;

	pthread_mutex_t lock; /* for its processes; taken after the sandbox's lock */
	pthread_cond_t changed;
	bool created, cancelled; /* at most one of them */
	bool dismissed;
	struct runc_process *served; /* those whose thread is running, even if they are removed */
};

struct runc_container_config {
	struct state *state;	   /* fresh from state_create */
	Oci__Spec *spec;	   /* as oci_spec_load leaves it */
	struct standin *standin;   /* for its init */
	struct runc_process *init; /* with its ops set */
	enum runc_role role;
};

/*
 * Names a container in a sandbox, which need not have started, and gives a reference to its init.
 * On success it takes the state, the spec, the stand-in's link and the init.
 */
int runc_container_new(struct sandbox *sandbox, const struct runc_container_config *config,
		       struct runc_container **out, struct bh_err *err);

struct runc_create_options {
	const struct sandbox_config *sandbox; /* for an owner; a mate takes only systemd_cgroup */
	struct container_config container;    /* but for dir, hook_input, host_pid and pod_member */

	/* Optional. The last step for a mate, during which no container leaves the sandbox. */
	int (*joined)(void *context, struct bh_err *err);
	void *context;
};

/* After a failure the container is deleted, and its stand-in is dead, though not reaped. */
int runc_container_create(struct runc_container *container,
			  const struct runc_create_options *options, struct bh_err *err);

/* Makes a create fail soon, now or later, unless it has succeeded. It does not wait. */
void runc_container_cancel(struct runc_container *container);

/* Each does what the sandbox's container does, and keeps the record current. */
int runc_container_start(struct runc_container *container, struct bh_err *err);
int runc_container_pause(struct runc_container *container, struct bh_err *err);
int runc_container_resume(struct runc_container *container, struct bh_err *err);

/* Gives its stand-ins a moment to write their last output, and to end. */
void runc_container_drain(struct runc_container *container);

/* Lets go of the stand-ins. They end as if by SIGKILL, unless they know better. */
void runc_container_dismiss(struct runc_container *container);

/* Kills what is left of it and destroys its record. It can be repeated after a failure. */
int runc_container_delete(struct runc_container *container, struct bh_err *err);

/* For the release of its init. */
void runc_container_free(struct runc_container *container);
