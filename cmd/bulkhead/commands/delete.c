#include "commands.h"
#include "runc/state.h"

struct delete_args {
	bool force;
};

/* Nobody else may be there to learn that the kill lost data, so the command fails. */
static int kill_and_destroy(const struct state *state, struct bh_err *err)
{
	struct bh_err loss;

	if (state_stop(state, &loss, err) < 0 || state_destroy(state, err) < 0)
		return bh_err_result(err);
	if (!loss.code)
		return 0;
	*err = loss;
	return bh_wrap(err, "the container is deleted");
}

static int delete_run(const struct cli_call *call, struct bh_err *err)
{
	const char *root = call->globals->root, *id = call->operands[0];
	bh_auto(state_freep) struct state *state = NULL;
	const struct delete_args *args = call->args;
	int result = state_load(root, id, &state, err);
	enum container_status status;

	/* A create that was killed early leaves a folder with no record, or a damaged one. */
	if (args->force && (result == -ENOENT || result == -EINVAL))
		return state_discard(root, id, err);
	if (result < 0)
		return result;
	status = state_status(state);
	if (!args->force && status != CONTAINER_STOPPED && status != CONTAINER_CREATED)
		return bh_refuse(err, EBUSY, "cannot delete container %s that is not stopped: %s",
				 id, container_status_name(status));
	return status == CONTAINER_STOPPED ? state_destroy(state, err)
					   : kill_and_destroy(state, err);
}

static const struct cli_option delete_options[] = {
	CLI_FLAG("force", 'f', struct delete_args, force, "kill the container if it is running"),
	CLI_END,
};

const struct cli_command cmd_delete = {
	.name = "delete",
	.operands = "ID",
	.summary = "remove a container and its state",
	.min_operands = 1,
	.max_operands = 1,
	.options = delete_options,
	.args_size = sizeof(struct delete_args),
	.run = delete_run,
};
