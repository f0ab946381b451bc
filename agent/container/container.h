/* Containers, and their life from create to delete. Functions that take a call are its handlers. */
#pragma once

#include "agent/container/group.h"
#include "agent/container/process.h"
#include "agent/memory/reclaim.h"
#include "agent/net/drain.h"

struct agent_container {
	uint32_t number;
	Agent__CreateRequest *request;
	struct group group;
	bool has_user_namespace;

	struct process *init; /* NULL once it has exited */
	size_t process_count; /* init and execs */
	bool started;
	bool built; /* init is in its namespaces, which with a restore it is only once that is done
		     */
	uint64_t tracked_image_id; /* the dump since which the kernel notes changed pages */

	/*
	 * Set once it has been killed for removal. It is freed when it is empty, and these calls
	 * wait for that.
	 */
	bool removing;
	struct ttrpc_call *create_call, *delete_call;
	struct bh_err *create_failure;

	struct ttrpc_call *pause_call;
	struct reclaim reclaim;
	struct net_drain drain;
	struct agent_container *prev, *next;
};

/* These two look a container up, and return NULL with err if there is none, or none that runs. */
struct agent_container *container_find(uint32_t number, struct bh_err *err);
struct agent_container *container_find_running(uint32_t number, struct bh_err *err);

/* Appends, as uint64_t, the cgroup id of every other container whose exit is yet to be reported. */
void container_list_live_cgroups(uint32_t except, struct bh_buf *out);

int container_handle_create(struct ttrpc_call *call, const void *request, struct bh_err *err);
int container_handle_start(struct ttrpc_call *call, const void *request, struct bh_err *err);
int container_handle_delete(struct ttrpc_call *call, const void *request, struct bh_err *err);
int container_handle_pause(struct ttrpc_call *call, const void *request, struct bh_err *err);
int container_handle_resume(struct ttrpc_call *call, const void *request, struct bh_err *err);
int container_handle_exec(struct ttrpc_call *call, const void *request, struct bh_err *err);

/* Launches a process that is to belong to the container. */
int container_launch(struct agent_container *container, struct process *process,
		     struct launch *launch, struct bh_err *err);

/* Reports the exit of such a process, and frees it. It is the exited member of its process_ops. */
void container_process_exited(struct process *process, int status);

/* Answers a process's call, if it has one, with success or with err. */
void container_answer(struct ttrpc_call **call, const struct bh_err *err);
