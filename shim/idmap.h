/*
 * The options "uidmap=" and "gidmap=" of a snapshotter's mount. They are containerd's own, and ask
 * for an image's files to be shown with the owners of a container's user namespace.
 */
#pragma once

#include "base/err.h"
#include "oci/oci.pb-c.h"
#include "task.pb-c.h"

/*
 * Turns a snapshotter's mount into one of the spec's, in which those options have become mappings.
 * The caller frees *out with bh_message_free.
 */
int idmap_parse(const Task__Mount *given, Oci__Mount **out, struct bh_err *err);

/* Returns a detached copy of the mount at path, with its owners mapped by the user namespace. */
int idmap_clone(const char *path, bool recursive, int user_fd, struct bh_err *err);

/*
 * Covers each of an overlay's lower layers with a mapped copy, so call it in a mount namespace that
 * nothing else uses. The snapshotter has already given the upper layer its mapped owner.
 */
int idmap_layers(const Oci__Mount *overlay, int user_fd, struct bh_err *err);
