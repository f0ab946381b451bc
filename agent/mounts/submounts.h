/* Gives each host file system in a container its own device number: see protocol/fs_locate.h. */
#pragma once

#include <sys/types.h>

#include "base/err.h"
#include "protocol/agent.pb-c.h"

/*
 * Points a request's paths in the share at the right superblocks, and adds a bind for each mount
 * that the host has beneath its root and volumes. It blocks, so it is for a job or a new process
 * that is still in the agent's mount namespace.
 */
int submounts_locate(Agent__CreateRequest *request, struct bh_err *err);

struct fs_feed_mount;

/*
 * Adds a mount to the container that a thread is in. It does nothing if a mount is there already,
 * or if the container has put something else in that place.
 */
void submounts_attach(const struct fs_feed_mount *mount);

/* Attaches the binds that submounts_locate added, since a checkpoint may have been made without. */
void submounts_attach_added(pid_t pid);
