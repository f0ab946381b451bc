/* Connects a command in a named sandbox to our stdio, our terminal and our signals. */
#pragma once

#include "cli.h"
#include "named/exec.h"

/* A terminal merges the two outputs, so with a redirection each stream goes by itself. */
bool attach_wants_terminal(void);

/* Says whether our two outputs are one, so that the command's must keep their order. */
bool attach_outputs_are_one_file(void);

/* Gathers the values of --env, and TERM with a terminal. out->env ends with a NULL that it counts.
 */
int attach_gather_environment(const struct cli_list *asked, bool with_terminal,
			      Store__Defaults *out, struct bh_err *err);

/* Runs the command until it has exited and its output is written. Returns its status. */
int attach_run(const struct named_link *link, struct named_command command, bool with_terminal,
	       struct bh_err *err);

/* After a failure around the command, such as its VM's: the status that stands for that, or 0. */
int attach_failure_status(void);

/*
 * Does what attach_run does for the command that named_find_detached gives. continues_input says
 * that our stdin is the rest of its input. Otherwise a command that has had a part of that is
 * killed.
 */
int attach_again(const struct named_link *link, bool continues_input, struct bh_err *err);
