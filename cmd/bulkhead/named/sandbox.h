/* The commands of `bulkhead sandbox` that have files of their own. */
#pragma once

#include "named/data.h"

extern const struct cli_command cmd_sandbox_allow, cmd_sandbox_cp, cmd_sandbox_create,
	cmd_sandbox_exec, cmd_sandbox_list;
extern const struct cli_command cmd_sandbox_attach, cmd_sandbox_fork, cmd_sandbox_pause,
	cmd_sandbox_resume, cmd_sandbox_snapshot;
