/*
 * The host's client for the guest agent, with a function for each call in lib/protocol. The agent
 * is hostile: a call has a time limit unless its comment says otherwise, and the text of its errors
 * and replies is fit for a terminal. Calls block, and several threads may make them at once.
 *
 * The caller frees a reply with bh_message_free.
 */
#pragma once

#include "base/err.h"
#include "protocol/agent.pb-c.h"
#include "protocol/clock.pb-c.h"
#include "protocol/disk.pb-c.h"
#include "protocol/memory.pb-c.h"
#include "protocol/network.pb-c.h"
#include "protocol/volume.pb-c.h"

/*
 * The limit of a call that runs none of the tenant's programs. A starved guest is slow, not dead.
 */
#define AGENT_TIMEOUT_MS 120000

struct agent_client;

/* Every field is optional. */
struct agent_client_config {
	/*
	 * Replaces the ENOTCONN of a call that has lost its connection with the reason, such as how
	 * the guest ended. It runs on the caller's thread, under the caller's locks, and may block.
	 */
	void (*explain_loss)(void *context, struct bh_err *err);
	void *context;
	int timeout_max_ms; /* shortens every limit, and gives one to the calls that have none */
};

/* Takes the connected socket. config may be NULL. */
struct agent_client *agent_client_new(int fd, const struct agent_client_config *config);

/* Takes a socket to another guest, or to the same one anew. Calls that are in flight fail. */
void agent_client_reconnect(struct agent_client *agent, int fd);

/* Fails every call, present and future. A reconnection does not undo it. */
void agent_client_shutdown(struct agent_client *agent);

/* Says whether a call has lost the connection, which an explained error's code no longer tells. */
bool agent_client_is_lost(struct agent_client *agent);

/* No call may be in flight. */
void agent_client_free(struct agent_client *agent);
BH_DEFINE_AUTO(struct agent_client *, agent_client_free)

/* The guest */

/* Makes the first call. A loss stays ENOTCONN, because the caller may try another guest. */
int agent_setup(struct agent_client *agent, const Agent__SetupRequest *request, int timeout_ms,
		struct bh_err *err);

/* Waits without a limit for at least one event. */
int agent_next_events(struct agent_client *agent, Agent__Events **out, struct bh_err *err);

/* Containers */

/* After ETIMEDOUT the container may yet come to exist. */
int agent_create(struct agent_client *agent, const Agent__CreateRequest *request,
		 struct bh_err *err);

/* Waits without a limit, because the startContainer hooks have their own, or none. */
int agent_start(struct agent_client *agent, uint32_t container, struct bh_err *err);

int agent_delete(struct agent_client *agent, uint32_t container, struct bh_err *err);
int agent_pause(struct agent_client *agent, uint32_t container, struct bh_err *err);
int agent_resume(struct agent_client *agent, uint32_t container, struct bh_err *err);
int agent_update(struct agent_client *agent, uint32_t container, const Oci__Resources *resources,
		 struct bh_err *err);
int agent_stats(struct agent_client *agent, uint32_t container, Agent__ContainerStats **out,
		struct bh_err *err);

/* Lists a container's processes. Each command is one line with no tab. */
int agent_processes(struct agent_client *agent, uint32_t container, Agent__ProcessList **out,
		    struct bh_err *err);

/* Processes */

/*
 * The limit is the process's own, or 0 for none. After ETIMEDOUT the process may yet come to run.
 */
int agent_exec(struct agent_client *agent, const Agent__ExecRequest *request, int timeout_ms,
	       struct bh_err *err);

int agent_abandon(struct agent_client *agent, const Agent__Stdio *stdio, struct bh_err *err);

enum agent_signal_flags {
	AGENT_SIGNAL_ALL = 1 << 0,   /* the process is a container: signal everything in it */
	AGENT_SIGNAL_GROUP = 1 << 1, /* signal the process group that it leads */
	AGENT_SIGNAL_BRIEF = 1 << 2, /* wait only briefly, as the outcome does not need the guest */
};

/* Fails with ESRCH once the process has exited. */
int agent_signal(struct agent_client *agent, uint32_t process, int signal, unsigned flags,
		 struct bh_err *err);
int agent_resize(struct agent_client *agent, uint32_t process, uint16_t rows, uint16_t columns,
		 struct bh_err *err);
int agent_backlog(struct agent_client *agent, uint32_t container, Agent__StdioBacklog **out,
		  struct bh_err *err);

/* Checkpoints */

/* Waits without a limit, because a dump takes as long as its container is large. */
int agent_dump(struct agent_client *agent, const Agent__DumpRequest *request, struct bh_err *err);
int agent_end_dump(struct agent_client *agent, uint32_t container, bool stored, struct bh_err *err);

/* Waits only a moment, so that the caller can go on watching the size of the dump. */
int agent_cancel_dump(struct agent_client *agent, uint32_t container, struct bh_err *err);
int agent_take_criu_log(struct agent_client *agent, uint32_t container, Agent__CriuLog **out,
			struct bh_err *err);

/* The clock. Both wait without a limit, or they would pile up while a VM is stopped. */

int agent_read_clock(struct agent_client *agent, int64_t *raw_ns, struct bh_err *err);
int agent_set_clock(struct agent_client *agent, const Clock__Setting *setting, struct bh_err *err);

/* vCPUs and memory */

/* Has the guest use vCPUs that its VM has gained, and waits until programs can run on them. */
int agent_online_cpus(struct agent_client *agent, uint32_t *numbers, size_t count,
		      struct bh_err *err);

/* Tells the guest of its RAM, and waits until it can use the bytes that the request awaits. */
int agent_grant_memory(struct agent_client *agent, const Memory__GrantRequest *request,
		       struct bh_err *err);

/* Answers the guest's own request for RAM. It waits without a limit, as the guest may thrash. */
int agent_answer_shortage(struct agent_client *agent, const Memory__GrantRequest *request,
			  struct bh_err *err);

/* The network */

int agent_configure_network(struct agent_client *agent, const Net__Config *config,
			    struct bh_err *err);
int agent_add_socket(struct agent_client *agent, const Net__Socket *socket, struct bh_err *err);
int agent_remove_socket(struct agent_client *agent, const Net__Socket *socket, struct bh_err *err);

int agent_set_firewall(struct agent_client *agent, const Net__Firewall *firewall,
		       struct bh_err *err);
int agent_use_fifo(struct agent_client *agent, uint32_t id, uint32_t thread, struct bh_err *err);

/* Returns the Net__Socket__Kind of the socket that a thread is binding. */
int agent_describe_bind(struct agent_client *agent, uint32_t thread, struct bh_err *err);

int agent_open_annex(struct agent_client *agent, uint32_t number, struct bh_err *err);
int agent_close_annex(struct agent_client *agent, uint32_t number, struct bh_err *err);

/* Takes the client of an annex's own agent. */
int agent_drain_annex(struct agent_client *annex, struct bh_err *err);

/* The disk */

int agent_mount_disk(struct agent_client *agent, struct bh_err *err);
int agent_measure_disk(struct agent_client *agent, Disk__Usage **out, struct bh_err *err);

/* Kills every container, and leaves the disk's file system clean and out of use. */
int agent_stop_disk(struct agent_client *agent, struct bh_err *err);

/* Files */

int agent_lend_volume(struct agent_client *agent, const Volume__LendRequest *request,
		      bool *is_folder, struct bh_err *err);
int agent_add_hub(struct agent_client *agent, const Volume__Hub *hub, struct bh_err *err);
int agent_reclaim_volumes(struct agent_client *agent, uint32_t container, struct bh_err *err);

/*
 * Has the guest write back its shared mappings, after killing victim unless that is 0. The caller
 * chooses the limit, because only the file server knows whether the guest makes progress.
 */
int agent_write_back(struct agent_client *agent, uint32_t victim, int timeout_ms,
		     struct bh_err *err);

/* Snapshots */

/* After a failure the guest may yet come to be held, so release it in every case. */
int agent_hold(struct agent_client *agent, struct bh_err *err);
int agent_release(struct agent_client *agent, struct bh_err *err);

/* Makes the first call to a restored guest. */
int agent_attach(struct agent_client *agent, const Agent__AttachRequest *request,
		 Agent__Attachment **out, struct bh_err *err);
int agent_sync(struct agent_client *agent, struct bh_err *err);
int agent_put_file(struct agent_client *agent, const Agent__File *file, struct bh_err *err);
