/* A container's figures from the guest, in containerd's terms. */
#pragma once

#include "protocol.h"
#include "protocol/agent.pb-c.h"

/*
 * The guest has cgroup v2, but containerd's collector reads only the host's version. Every part is
 * present even if it is all zero, since CRI-O does not check. The caller frees the result.
 */
Task__Any *metrics_encode(const Agent__ContainerStats *stats, bool unified);
