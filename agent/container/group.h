/* A container's cgroup in the guest. The container may have made others beneath it. */
#pragma once

#include <sys/types.h>

#include "agent/agent.h"
#include "agent/boot/boot.h"

/* The cgroup above all containers, from the top of the hierarchy and as a folder. */
#define GROUP_PARENT_NAME "/containers"
#define GROUP_PARENT GUEST_CGROUP_ROOT GROUP_PARENT_NAME

/* Makes that cgroup at boot. */
extern const struct agent_service group_service;

struct group {
	uint32_t container;
	int fd;
	struct bh_watch state, memory;	      /* cgroup.events and memory.events */
	uint64_t oom_kills;		      /* those that the host has been told of */
	void (*changed)(struct group *group); /* it may have frozen, thawed or emptied */
};

/* Makes the cgroup with no limits. Set container and changed first. After a failure, destroy it. */
int group_create(struct group *group, struct bh_err *err);
void group_destroy(struct group *group);

/* Lets a user make cgroups beneath it. */
int group_delegate(const struct group *group, uid_t uid, struct bh_err *err);

bool group_is_populated(const struct group *group);
bool group_is_frozen(const struct group *group);

/*
 * Takes the lock that the agent and its change feed hold while they freeze or thaw a cgroup.
 * Closing the result releases it.
 */
int group_lock_freezers(void);

/* Starts to freeze it, or thaws it. */
int group_freeze(const struct group *group, bool frozen, struct bh_err *err);

int group_signal(const struct group *group, int signal, struct bh_err *err);

/* Posts an event if the kernel has killed for memory since the last look. */
void group_check_oom(struct group *group);

/* Returns a descriptor of the cgroup that a process is in, if that is this one or beneath it. */
int group_open_home_of(const struct group *group, pid_t pid, struct bh_err *err);

void group_for_each_pid(int group_fd, void (*visit)(pid_t pid, void *context), void *context);
