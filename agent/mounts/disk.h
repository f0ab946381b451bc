/* The sandbox's disk: see protocol/disk.proto. */
#pragma once

#include "agent/agent.h"

#define DISK_MOUNT_POINT "/disk"

extern const struct agent_service disk_service;

/* Returns a detached bind mount of the disk's file system. */
int disk_clone_root(struct bh_err *err);
