/*
 * What the files of lib/sandbox share. Locks nest in this order: a container's operation, the
 * sandbox's parts or its events, a container's write-back, and the sandbox's lock. The last is
 * never held across a call that blocks.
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
#include "sandbox/container.h"
#include "sandbox/gate_key.h"
#include "sandbox/saved.pb-c.h"
#include "sandbox/snapshot.h"

enum guest_phase {
	GUEST_ABSENT,
	GUEST_BOOTING,
	GUEST_READY,
	GUEST_ENDED,
};

struct sandbox_disk {
	Sandbox__V1__Disk *first_layers; /* constant; NULL if the sandbox has no disk */
	pthread_mutex_t lock;		 /* held during each operation on the disk */
	atomic_bool plugged;
	bool stopped;
};

/*
 * What a sandbox that can be saved has besides. The first three are constant once it is prepared.
 */
struct sandbox_saving {
	bool savable;
	struct gate_key key;
	Saved__Modules *modules; /* or NULL */

	/* These describe the snapshot that it starts from, until it is continued. */
	struct vm_snapshot *snapshot;
	Saved__Sandbox *saved;
	atomic_bool asleep; /* its guest answers no call */
	atomic_flag continued;

	pthread_mutex_t events; /* held while an event is handled, and for this: */
	uint64_t last_event;

	bool busy; /* it is being saved; under the sandbox's lock */
};

struct sandbox {
	atomic_uint references;
	struct sandbox_listener listener;
	void *context;

	/* Set by sandbox_prepare and sandbox_start, and constant afterwards. */
	struct settings *settings;
	char *id;
	int dir_fd;
	Oci__Spec *spec;
	bool no_ingress, own_process;
	int notice_fd;
	enum vm_engine engine;
	struct enforcer *enforcer;
	struct resources *resources;
	struct vm *vm; /* set under the lock, for sandbox_cancel */
	struct agent_client *agent;
	int network_fd;

	pthread_mutex_t parts;	 /* held while the sandbox starts or stops, and for these: */
	struct network *network; /* NULL once it has stopped */
	struct annex *annexes;
	pthread_t threads[2];
	size_t thread_count;

	pthread_mutex_t
		hubs_lock; /* taken after a container's operation, and held while a hub is made */
	struct hub *hubs;

	struct clock_sync
		*_Atomic clock; /* NULL until a container has brought the guest the time */
	atomic_bool has_had_streams;
	atomic_uint envd_dials;
	struct sandbox_disk disk;
	struct sandbox_saving saving;

	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t changed;
	enum guest_phase phase;
	bool started;	       /* sandbox_start has succeeded */
	bool stopping;	       /* we are ending the VM, so its end is no failure */
	struct bh_err failure; /* how the guest ended, once it has */
	uint32_t last_number;
	struct container *containers; /* each with a reference */
	struct process *processes;    /* each with a reference */
};

struct container {
	struct sandbox *sandbox; /* holds a reference */
	atomic_uint references;
	char *id;
	uint32_t number; /* that of its init */
	Oci__Spec *spec;
	pid_t host_pid;
	struct tree *tree;
	struct tree *lower;	 /* or NULL */
	struct cgroup *cgroup;	 /* a mate's, on the host; or NULL */
	atomic_bool owns_cgroup; /* that has become the sandbox's */
	struct annex *annex;	 /* or NULL; it changes under the operation and the parts lock */
	bool for_commands; /* its init only serves its execs, of which the first counts as its start
			    */
	atomic_flag has_had_exec;

	pthread_mutex_t operation;     /* for a change of status or resources, and for these: */
	Agent__CreateRequest *request; /* from container_prepare until container_create */
	bool prepared;		       /* it may hold some of the sandbox's parts */
	bool in_guest;
	bool has_pod_volumes;
	struct restore *restore; /* until it is started */
	int root_claim_fd;	 /* if it is a restore, until it is deleted */
	bool builtin_init;
	enum container_status status_before_pause;

	pthread_mutex_t write_back_lock;
	bool written_back; /* it has been killed, and its stores are written or given up */

	/* Under the sandbox's lock. */
	enum container_status status;
	bool cancelled;
	unsigned execs_in_flight;
	uint64_t reported_losses; /* of stores to shared mappings */
	_Atomic uint64_t oom_kills;
	struct container *prev, *next; /* prev is NULL once it is off the list */
};

struct process {
	struct container *container; /* holds a reference */
	atomic_uint references;
	uint32_t number;
	char *name;
	struct process_owner owner;
	int64_t deadline_ms; /* of its timeout */
	uint32_t grace_ms;

	/* Under the sandbox's lock. */
	Agent__Stdio stdio; /* its ports are 0 until the streams are opened */
	bool terminal, suspendable;
	bool restored;		  /* it began in the guest that a snapshot was taken of */
	bool detached;		  /* and nobody has taken its streams since */
	unsigned waiting_streams; /* bits for those that the guest has kept */
	int64_t input_bytes;	  /* that the guest had by then, or -1 */
	bool output_gap;	  /* a pause may have lost some of its output */
	bool owns_group;	  /* see process_stdio */
	bool builtin;		  /* it is a copy of files, which no later owner could continue */
	struct bh_fds kept_streams;
	uint64_t earlier_losses; /* those that its container had reported when it began */
	bool launching;		 /* its exec is in flight */
	bool in_guest;		 /* the guest agent knows it */
	bool started;
	bool suspended;		    /* its owner knows that it is stopped */
	bool suspension_unheard;    /* process_await_suspension is yet to tell of that */
	uint64_t suspension_offset; /* in its output */
	bool killed;		    /* it has been sent SIGKILL */
	bool timed_out;		    /* so its status is settled */
	bool exited;
	int status;
	char *failure;
	Agent__OutputOffsets *output;
	bool ended;
	struct process *prev, *next; /* prev is NULL once it is off the list */
};

/* sandbox.c */

/* Fails unless the sandbox has started, and has neither ended nor been stopped. */
int sandbox_check_running(struct sandbox *sandbox, struct bh_err *err);

/* Brings a container's network, or with NULL the guest's own, up to date with the host's side. */
int sandbox_sync_network(struct sandbox *sandbox, const struct container *container,
			 struct bh_err *err);

/* Returns the path of the network namespace that a spec asks for, or NULL for a new one. */
const char *sandbox_network_path(const Oci__Spec *spec);

/* Describes a network for that namespace, but for its descriptor. */
struct network_config sandbox_network_config(struct sandbox *sandbox, const Oci__Spec *spec);

/* Starts to keep the clock of a guest that has just been given this time, unless that is done. */
int sandbox_follow_clock(struct sandbox *sandbox, struct host_time set_at, struct bh_err *err);

/* Returns a number that nothing in the guest has had. */
uint32_t sandbox_next_number(struct sandbox *sandbox);

/* guest.c: the VM's life, and the guest agent's events. */

/* Returns while the guest is still booting. Needs the parts lock, as does the next. */
int guest_launch(struct sandbox *sandbox, struct bh_err *err);

/* Starts to take the events of a restored guest, which is then ready. Needs the parts lock. */
int guest_listen(struct sandbox *sandbox, struct bh_err *err);

/* Ends a guest that is of no more use, for the reason in err. */
void guest_give_up(struct sandbox *sandbox, const struct bh_err *err);

/* Waits for a VM that has been killed, and for the threads that watch it. */
void guest_join(struct sandbox *sandbox);

/* After a failure to reach the VM: if that has ended, replaces err with how. */
int guest_explain(struct sandbox *sandbox, struct bh_err *err);

bool guest_has_ended(struct sandbox *sandbox);

/* annex.c */

#define ANNEX_CHECKPOINT_TEXT \
	"a container that shares another's virtual machine, but not its network, can have no checkpoint: share the network too"

/* Gives a mate an annex, unless its network is the sandbox's. */
int annex_enter(struct container *container, struct bh_err *err);
void annex_drain(struct container *container);
void annex_leave(struct container *container);

/* Returns the number of a container's annex, or 0. */
uint32_t annex_number(const struct container *container);

/* These two need the parts lock. */
struct network *container_network(const struct container *container);
void annexes_stop(struct sandbox *sandbox);

/* hub.c */

/*
 * Points the binds through which mounts are to propagate at hubs, in a container's published tree.
 */
int hubs_redirect(struct container *container, const struct container_config *config,
		  struct bh_err *err);
void hubs_free(struct sandbox *sandbox);

/* container.c */

/* Lists a new container, which takes the spec. It gives no reference. Needs the lock. */
struct container *container_enlist(struct sandbox *sandbox, const char *id, uint32_t number,
				   Oci__Spec *spec);

/* Changes the status, unless the container has stopped. */
void container_set_status(struct container *container, enum container_status status);

/* Takes the container and its init off the sandbox's lists. The caller holds a reference. */
void container_delist(struct container *container);

/* process.c */

/* Lists a new process, and gives a reference. Needs the lock. */
struct process *process_enlist(struct container *container, uint32_t number, const char *name,
			       const struct process_owner *owner);

/* False if it was not listed. The caller holds a reference. */
bool process_delist(struct process *process);

/* Returns a listed process without a reference, or NULL. Needs the lock. */
struct process *process_look_up(struct sandbox *sandbox, uint32_t number);

/* Records an exit, and tells the owner. exit is copied. Needs the lock. */
void process_conclude(struct process *process, const struct process_exit *exit);

/* Does so for a process that has not exited before. */
void process_report_exit(struct process *process, const struct process_exit *exit);

/* Does so for every listed process, once the guest has ended. */
void process_report_all(struct sandbox *sandbox, int status, const char *failure);

/* Tells the owner that the guest has suspended the process, if that is news. */
void process_report_stop(struct process *process, const Agent__OutputOffsets *output);

/* timeout.c */

/* Has a thread kill the process if it has not been ended in time. 0 is no limit. */
int timeout_start(struct process *process, uint64_t timeout_ms, struct bh_err *err);

/* streams.c */

/* Keeps copies of the streams of a process that owns its group, until it is ended. */
int streams_keep(struct process *process, const struct bh_fds *streams, struct bh_err *err);

/* Says whether the owner has output left to read, so that the VM may hold more. Needs the lock. */
bool streams_have_unread_output(const struct process *process);

/* Has the guest agent close the streams of a process that it is not going to be asked for. */
void streams_abandon(struct process *process);

/*
 * Waits until the output of a container is safe, whose processes are held and are about to be
 * killed. It fails if any output or input would be lost.
 */
int streams_flush(struct container *container, struct bh_err *err);

/* translate.c */

/*
 * Checks the spec's paths of namespaces. If it has no id mappings, a user namespace lends its own.
 */
int translate_check_namespaces(struct container *container, struct bh_err *err);

/* Puts the spec in the guest's terms, but for stdio and resources, or refuses it. */
int translate_spec(struct container *container, Agent__CreateRequest **out, struct bh_err *err);

/* disk.c */

/* Fails unless the sandbox runs and has a disk. */
int sandbox_check_disk(struct sandbox *sandbox, struct bh_err *err);

/* Has a guest that is ready mount the disk, unless it has done so. */
int sandbox_mount_disk(struct sandbox *sandbox, struct bh_err *err);

/* Kills the containers and leaves the file system clean, if the disk is in use. */
void sandbox_stop_disk(struct sandbox *sandbox);

/* revive.c */

/* Opens the snapshot that config names, if it names one, and gives the resources its size. */
int revive_plan(struct sandbox *sandbox, const struct sandbox_config *config, struct bh_err *err);

/* Lists the containers of a guest that has been launched from a snapshot, and gives it its disk. */
int revive_start(struct sandbox *sandbox, struct bh_err *err);

/* Gives a created container of a savable sandbox the certificates that others get by a mount. */
int revive_copy_trust(struct container *container, struct bh_err *err);
