/*
 * A container in a sandbox. It comes to exist in three steps, so that the host's work overlaps with
 * the guest's boot, and so that the owner can do its own between them:
 *
 *   container_new      names it, and gives it an init process (process.h)
 *   container_prepare  builds its files and its limits on the host; the init's streams come next
 *   container_create   has the guest agent set it up and find its program
 *
 * After a failure in any of them, delete it. Every call may block, and may come from any thread.
 */
#pragma once

#include "mounts/staging.h"
#include "protocol/agent.pb-c.h"
#include "protocol/checkpoint.pb-c.h"
#include "sandbox/process.h"
#include "sandbox/sandbox.h"
#include "sandbox/status.h"

/*
 * Gives a reference to the init, through which the container is reached and kept. Takes spec, which
 * is as oci_spec_load leaves it, unless the id is in use. The sandbox need not have started.
 */
int container_new(struct sandbox *sandbox, const char *id, Oci__Spec *spec,
		  const struct process_owner *owner, struct process **init, struct bh_err *err);

/* Gives a reference. It fails once the container is deleted or the sandbox has stopped. */
int container_find(struct sandbox *sandbox, const char *id, struct container **out,
		   struct bh_err *err);

/* Gives a reference to the oldest container whose number is above this one, or NULL. */
struct container *container_next(struct sandbox *sandbox, uint32_t number);

struct container *container_hold(struct container *container);
void container_release(struct container *container);
BH_DEFINE_AUTO(struct container *, container_release)

struct container_config {
	const char *bundle; /* absolute; the spec's relative paths start here */
	const char *dir;    /* an existing folder for our own files about the container */

	/* The rest is optional. */
	const char *hook_input;		      /* what the startContainer hooks read */
	const Agent__ProcessOptions *options; /* of its init */
	const Checkpoint__Options *restore;   /* what container_start is to restore */
	const struct staging *staging;	      /* where hooks have mounted something in the root */
	pid_t host_pid;	   /* a process whose namespaces other specs name to join the container's */
	bool pod_member;   /* its volumes in memory are shared with the other members of a pod */
	bool root_on_disk; /* the root is the sandbox's disk, and the spec's root.path is dropped */
	const Root__Lower *lower; /* what lies beneath that disk */
	const Root__Setup *setup; /* makes it a place for one user's commands, which are execs */
	bool rootless;		  /* that user is the root of our user namespace */
	const Root__Journal *journal; /* optional, for one container of a sandbox at most */
	bool no_new_keyring;
	bool shell_statuses; /* a failed execve gives 126 or 127, and not 1 */
};

/* It needs a sandbox that has started. The policy may change the container's spec. */
int container_prepare(struct container *container, const struct container_config *config,
		      struct bh_err *err);

/* It needs the init's streams to be open. The policy's timeout counts from here. */
int container_create(struct container *container, struct bh_err *err);

/* Makes those two fail at their next step, now and later. It does not wait. */
void container_cancel(struct container *container);

/* Runs the program, or the restore. After a failure in the guest the container is killed. */
int container_start(struct container *container, struct bh_err *err);
int container_pause(struct container *container, struct bh_err *err);
int container_resume(struct container *container, struct bh_err *err);

/* Changes the limits that are set in changes. */
int container_update(struct container *container, const Oci__Resources *changes,
		     struct bh_err *err);

/* Kills what is left of it, and takes its files from the guest. It can be repeated. */
void container_delete(struct container *container);

/* Waits until it has had more OOM kills than *count, or has stopped. False after timeout_ms. */
bool container_await_oom(struct container *container, uint64_t *count, int timeout_ms);

/* Each asks the guest agent. The caller frees *out with bh_message_free. */
int container_stats(struct container *container, Agent__ContainerStats **out, struct bh_err *err);
int container_ps(struct container *container, Agent__ProcessList **out, struct bh_err *err);

enum container_status container_status(struct container *container);
const char *container_id(const struct container *container);
uint32_t container_number(const struct container *container); /* that of its init */
const Oci__Spec *container_spec(const struct container *container);
struct sandbox *container_sandbox(const struct container *container);

/* Returns a mount namespace whose root is the host's copy of a prepared container's files. */
int container_mount_namespace_fd(const struct container *container);

/* Returns its network namespace on the host, once the sandbox has started. */
int container_network_fd(const struct container *container);

/* Each puts a host process in the container's cgroup there. The first may only begin to. */
int container_adopt(struct container *container, pid_t pid, struct bh_err *err);
int container_adopt_now(struct container *container, pid_t pid, struct bh_err *err);

/* Makes that cgroup show an OOM kill, for callers that watch it. */
void container_show_oom(struct container *container);
