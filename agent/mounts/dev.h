/* A container's /dev: the default devices, those that the spec lists, and the usual links. */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"

/*
 * Where a node cannot be made, in a user namespace or on the share, one in the guest's /dev is
 * bound. For a user namespace, dev_lend makes those nodes beforehand, as the guest's root.
 */
int dev_lend(const Oci__Linux *config, struct bh_err *err);
int dev_populate(const Oci__Linux *config, int root_fd, struct bh_err *err);

/* Visits each device's path in the container, and that of the node that would be bound there. */
typedef void dev_loan_fn(const char *path, const char *lent_path, void *context);
void dev_for_each_loan(const Oci__Linux *config, dev_loan_fn *visit, void *context);
