#include "commands.h"
#include "runc/state.h"
#include "supervisor/client.h"

static int pause_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(state_freep) struct state *state = NULL;

	if (state_load(call->globals->root, call->operands[0], &state, err) < 0)
		return bh_err_result(err);
	return supervisor_call(state->dir_fd, "Pause", NULL, NULL, NULL, err);
}

const struct cli_command cmd_pause = {
	.name = "pause",
	.operands = "ID",
	.summary = "freeze every process in a container",
	.min_operands = 1,
	.max_operands = 1,
	.run = pause_run,
};
