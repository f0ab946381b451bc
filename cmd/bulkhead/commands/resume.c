#include "commands.h"
#include "runc/state.h"
#include "supervisor/client.h"

static int resume_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(state_freep) struct state *state = NULL;
	enum container_status status;

	if (state_load(call->globals->root, call->operands[0], &state, err) < 0)
		return bh_err_result(err);
	status = state_status(state);
	if (status != CONTAINER_PAUSED)
		return container_refuse(status, err);
	return supervisor_call(state->dir_fd, "Resume", NULL, NULL, NULL, err);
}

const struct cli_command cmd_resume = {
	.name = "resume",
	.operands = "ID",
	.summary = "thaw a paused container",
	.min_operands = 1,
	.max_operands = 1,
	.operation = RUNC_RESUME,
	.run = resume_run,
};
