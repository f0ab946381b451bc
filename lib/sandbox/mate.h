/*
 * A mate: a container that has joined another's guest by naming one of its namespaces, outside a
 * Kubernetes pod. Its caller takes it for a container like any other. So it has a cgroup and a
 * record (record.h) of its own on the host, may have a network of its own, and can outlive the
 * container that the sandbox was started for.
 */
#pragma once

#include "sandbox/container.h"

/*
 * Says whether a container may become a mate. policy names the operator's, or is NULL. The error is
 * EXDEV if the container can do with a guest of its own instead.
 */
int mate_check(const struct sandbox *sandbox, const char *policy, const Oci__Spec *spec,
	       struct bh_err *err);

/* Makes a new container a mate, with its record in a folder. Call it before container_prepare. */
int mate_join(struct container *container, int dir_fd, bool systemd_cgroup, struct bh_err *err);

/* Waits until what a stopped container has sent through a network of its own is delivered. */
void mate_drain_network(struct container *container);

/* Makes the sandbox's record and cgroup a mate's, so that the former owner's can be destroyed. */
int mate_inherit(struct container *heir, int dir_fd, struct bh_err *err);
