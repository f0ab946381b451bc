/* Finds a container as a person names it, who has its id from Docker or Podman. */
#pragma once

#include "cli.h"
#include "runc/state.h"

/*
 * Loads the container with this id. Unless --root was given, the only one whose id begins so will
 * do, and that may be one of Docker's.
 */
int lookup_container(const struct globals *globals, const char *id, struct state **out,
		     struct bh_err *err);
