/*
 * A user other than root makes a sandbox's namespaces from inside a user namespace in which they
 * are root. For root, each of these does nothing. The process must have one thread.
 */
#pragma once

#include "base/err.h"
#include "runc/state.h"

/* Makes that namespace, and a mount namespace that it owns. */
int rootless_enter(struct bh_err *err);

/* Does so, and gives us a mount namespace in which our mounts stay, as root too. */
int rootless_unshare_mounts(struct bh_err *err);

/* Call it first: it restates the spec's mappings, which name the user, in that namespace's ids. */
int rootless_translate(Oci__Spec *spec, struct bh_err *err);

/* Enters the user namespace of a container's supervisor. */
int rootless_join(const struct state *state, struct bh_err *err);
