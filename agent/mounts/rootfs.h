/* A container's tree of mounts, built by its first process in three steps. */
#pragma once

#include "base/err.h"
#include "protocol/agent.pb-c.h"

struct rootfs;

/*
 * Opens the sources that the container's namespaces will put out of reach. Call it as the guest's
 * root, in the agent's mount namespace.
 */
int rootfs_gather(const Agent__CreateRequest *request, bool user_namespace, struct rootfs **out,
		  struct bh_err *err);

/* Mounts everything, and pivots to the new root. Call it in the container's namespaces. */
int rootfs_enter(struct rootfs *rootfs, struct bh_err *err);

/* Applies the read-only root, the read-only paths and the masked paths. */
int rootfs_seal(const struct rootfs *rootfs, struct bh_err *err);

void rootfs_free(struct rootfs *rootfs);
BH_DEFINE_AUTO(struct rootfs *, rootfs_free)
