/*
 * envd: serves protocol/envd.proto inside a container, as its root. It owns the processes that it
 * starts, so they outlive a connection, a restart of the host's server, a pause and a fork.
 */
#pragma once

#include "base/err.h"

/* Starts envd in the background, unless one is listening already. */
int envd_start(struct bh_err *err);
