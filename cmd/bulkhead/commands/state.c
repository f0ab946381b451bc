#include "commands.h"
#include "summary.h"

static int state_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(state_freep) struct state *state = NULL;
	bh_auto(bh_freep) char *text = NULL;
	struct json_writer *writer;
	struct summary summary;

	if (state_load(call->globals->root, call->operands[0], &state, err) < 0)
		return bh_err_result(err);
	summary = summary_of(state);
	writer = json_writer_new(JSON_PRETTY);
	summary_write(writer, &summary, "");
	text = json_writer_finish(writer);
	fputs(text, stdout);
	return 0;
}

const struct cli_command cmd_state = {
	.name = "state",
	.operands = "ID",
	.summary = "print a container's state as JSON",
	.min_operands = 1,
	.max_operands = 1,
	.run = state_run,
};
