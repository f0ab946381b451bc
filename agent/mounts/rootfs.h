/* A container's tree of mounts, built by its first process in three steps. */
#pragma once

#include "base/err.h"
#include "protocol/agent.pb-c.h"

struct rootfs;

/* As the guest's root, in its mount namespace: takes what will be out of reach later. */
int rootfs_gather(const Agent__CreateRequest *request, bool user_namespace, struct rootfs **out,
		  struct bh_err *err);

/* In the container's namespaces: mounts everything, and makes it our root. */
int rootfs_enter(struct rootfs *rootfs, struct bh_err *err);

/* Applies all that is read-only or masked. */
int rootfs_seal(const struct rootfs *rootfs, struct bh_err *err);

void rootfs_free(struct rootfs *rootfs);
BH_DEFINE_AUTO(struct rootfs *, rootfs_free)
