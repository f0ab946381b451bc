/*
 * A sandbox: a guest with its policy, limits and network. It starts before any container, which
 * then joins it (container.h), and it runs until it is stopped. Every call may block, and may come
 * from any thread. The caller is trusted; the guest and the VM's processes are not.
 */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"
#include "policy/policy.pb-c.h"
#include "protocol/sandbox.pb-c.h"
#include "settings/settings.h"

#define SANDBOX_SECRET_SIZE 32

struct audit;
struct container;
struct sandbox;

/* Each function is optional, runs on a thread of the sandbox's, and must not stop the sandbox. */
struct sandbox_listener {
	/* Reports an OOM kill, before the exit that it causes. */
	void (*oom)(void *context, struct container *container);
	/* Passes on a warning about the guest's files, which has been logged already. */
	void (*notice)(void *context, const char *text);
	/* Reports that the guest has ended, for whatever reason, and every process with it. */
	void (*ended)(void *context);
};

/* Gives one reference. Stop the sandbox before releasing that. */
struct sandbox *sandbox_new(const struct sandbox_listener *listener, void *context);
struct sandbox *sandbox_hold(struct sandbox *sandbox);
void sandbox_release(struct sandbox *sandbox);
BH_DEFINE_AUTO(struct sandbox *, sandbox_release)

struct sandbox_config {
	struct settings *settings; /* taken, even on failure; the rest is copied */
	const char *id;
	const char *dir; /* an existing folder, for the record */

	/* Gives the sandbox its cgroup, its size, its network namespace and its annotations. */
	const Oci__Spec *spec;
	bool systemd_cgroup;
	bool halves_memory; /* with no other limit or cap on memory, it has half of the host's */
	bool no_ingress;    /* what listens in the guest is not opened on the host's side */
	const Sandbox__V1__Disk *disk; /* optional: see disk.h */

	/*
	 * Makes the sandbox savable, if it is set: see snapshot.h. It has SANDBOX_SECRET_SIZE
	 * random bytes that no snapshot holds. Given the same ones, a restored sandbox's gate has
	 * the same CA.
	 */
	const uint8_t *host_secret;
	const char *snapshot; /* optional: the machine file to start from, in the disk's folder */

	const Policy__File *extra_policy; /* optional, checked: a layer over the installed ones */
	const char *extra_origin;	  /* of that layer, for messages */
	int notice_fd;			  /* where a person hears of refusals, or -1 */

	bool own_process; /* this process serves nothing else, so others may kill it to stop us */
};

/*
 * Gathers the policy, chooses the engine and the size, and saves the record (record.h). Nothing
 * else exists on the host yet, so the record covers all that could outlive this process.
 */
int sandbox_prepare(struct sandbox *sandbox, const struct sandbox_config *config,
		    struct bh_err *err);

/* Launches the VM and opens the network. It returns while the guest is still booting. */
int sandbox_start(struct sandbox *sandbox, struct bh_err *err);

/* Waits until the guest agent answers. If the guest has ended, the error says how. */
int sandbox_await_ready(struct sandbox *sandbox, struct bh_err *err);

/* Kills the VM without waiting, and makes the three calls above fail, now and later. */
void sandbox_cancel(struct sandbox *sandbox);

/*
 * Has the guest write back its shared mappings and its disk, ends the VM, and restores the network
 * namespace. Processes that still run end as if by SIGKILL, and calls in flight fail. It can be
 * repeated. The cgroup stays, so that its figures can be read, until sandbox_record_destroy.
 */
void sandbox_stop(struct sandbox *sandbox);

/* The rest needs a sandbox that is prepared. */

enum vm_engine sandbox_engine(const struct sandbox *sandbox);
const struct settings *sandbox_settings(const struct sandbox *sandbox);

/* Returns the audit log, or NULL if the sandbox has no policy. */
struct audit *sandbox_audit(const struct sandbox *sandbox);

/* Replaces the egress rules of the extra policy with those of a checked file. */
int sandbox_set_egress(struct sandbox *sandbox, const Policy__File *rules, struct bh_err *err);

/* Opens a port on the host that leads to the guest, as net/publication.h describes it. */
int sandbox_publish(struct sandbox *sandbox, const char *ports, struct bh_err *err);

/* Returns a connection to the guest's envd, which reaches its end at once if none listens. */
int sandbox_dial_envd(struct sandbox *sandbox, struct bh_err *err);

/* Writes a line to the descriptor for notices, if it has one. */
void sandbox_notify(const struct sandbox *sandbox, const char *text);

/* Puts a host process in the sandbox's cgroup. */
int sandbox_adopt(struct sandbox *sandbox, pid_t pid, struct bh_err *err);
