/* How `bulkhead sandbox exec` gets into a sandbox of `bulkhead do`. */
#pragma once

#include "cli.h"
#include "named/exec.h"

/*
 * Runs a command as `do --name` would, and returns its status. A sandbox that has stopped starts
 * with what it last ran with, so it must have a workspace.
 */
int do_join(const struct globals *globals, const struct store_entry *sandbox,
	    const struct named_command *command, bool with_terminal, struct bh_err *err);
