/* Every command, in the order of --help. Each is defined in the file of its name. */
#pragma once

#include "cli.h"

/* clang-format off */
#define COMMANDS(X) \
	X(check) \
	X(checkpoint) \
	X(create) \
	X(delete) \
	X(diff) \
	X(do) \
	X(events) \
	X(exec) \
	X(features) \
	X(image) \
	X(kill) \
	X(list) \
	X(manual) \
	X(mcp) \
	X(pause) \
	X(policy) \
	X(profile) \
	X(ps) \
	X(restore) \
	X(resume) \
	X(review) \
	X(run) \
	X(sandbox) \
	X(serve) \
	X(setup) \
	X(spec) \
	X(start) \
	X(state) \
	X(template) \
	X(undo) \
	X(update)
/* clang-format on */

#define DECLARE_COMMAND(name) extern const struct cli_command cmd_##name;
COMMANDS(DECLARE_COMMAND)

extern const struct cli_command *const commands[]; /* ends with NULL */
extern const struct cli_option global_options[];
