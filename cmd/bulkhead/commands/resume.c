#include "commands.h"
#include "sandbox/supervisor.h"

static int resume_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(state_freep) struct state *state = NULL;

	if (state_load(call->globals->root, call->operands[0], &state, err) < 0)
		return bh_err_result(err);
	if (state_status(state) != CONTAINER_PAUSED)
		return bh_refuse(err, EBUSY, "container not paused");
	return supervisor_call(state, "Resume", NULL, NULL, NULL, err);
}

const struct cli_command cmd_resume = {
	.name = "resume",
	.operands = "ID",
	.summary = "thaw a paused container",
	.min_operands = 1,
	.max_operands = 1,
	.run = resume_run,
};
