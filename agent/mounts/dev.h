/* A container's /dev: the default devices, those that the spec lists, and the usual links. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

/*
 * Makes a node for each device in the guest's own /dev. A container with a user namespace cannot
 * make nodes, so the guest's root calls this beforehand.
 */
int dev_make_bind_sources(const Oci__Linux *config, struct bh_err *err);
/*
 * Fills a container's /dev. Where a node cannot be made, in a user namespace or on the share, it
 * binds one from the guest's /dev.
 */
int dev_populate(const Oci__Linux *config, int root_fd, struct bh_err *err);

/* Visits each device's path in the container, and that of the node that would be bound there. */
typedef void dev_bind_fn(const char *path, const char *source_path, void *context);
void dev_for_each_bind(const Oci__Linux *config, dev_bind_fn *visit, void *context);
