#include "commands.h"
#include "readiness.h"
#include "runc/state.h"
#include "supervisor/client.h"

static int start_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(state_freep) struct state *state = NULL;

	if (state_load(call->globals->root, call->operands[0], &state, err) < 0 ||
	    container_check_start(state_status(state), err) < 0)
		return bh_err_result(err);
	return supervisor_call(state->dir_fd, "Start", NULL, NULL, NULL, err)
		       ?: readiness_relay(state, state->record->standin->pid, err);
}

const struct cli_command cmd_start = {
	.name = "start",
	.operands = "ID",
	.summary = "run the program of a created container",
	.min_operands = 1,
	.max_operands = 1,
	.operation = RUNC_START,
	.run = start_run,
};
