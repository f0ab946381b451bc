/* Connects a command in a named sandbox to our stdio, our terminal and our signals. */
#pragma once

#include "named/exec.h"

/* Runs the command until it has exited and its output is written. Returns its status. */
int attach_run(const struct named_link *link, struct named_command command, bool with_terminal,
	       struct bh_err *err);

/*
 * Does the same for the command that named_find_detached gives. continues_input says that our stdin
 * is the rest of its input. Otherwise a command that has had a part of that is killed.
 */
int attach_again(const struct named_link *link, bool continues_input, struct bh_err *err);
