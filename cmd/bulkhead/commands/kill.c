#include "base/process.h"
#include "commands.h"
#include "oci/names.h"
#include "runc/state.h"
#include "supervisor/client.h"

struct kill_args {
	bool all;
};

/* For a container whose supervisor is busy creating it, or has died. */
static int signal_standin(const struct state *state, int signal, struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = host_process_find(state->record->standin);

	if (pidfd < 0 || bh_process_signal(pidfd, signal) < 0)
		return bh_refuse_because(err, BH_REASON_STOPPED, ESRCH,
					 "the container has stopped");
	return 0;
}

static int kill_run(const struct cli_call *call, struct bh_err *err)
{
	Supervisor__V1__KillRequest request = SUPERVISOR__V1__KILL_REQUEST__INIT;
	bh_auto(state_freep) struct state *state = NULL;
	const struct kill_args *args = call->args;
	enum container_status status;
	int signal, result = -ESRCH;

	if (state_load(call->globals->root, call->operands[0], &state, err) < 0)
		return bh_err_result(err);
	signal = oci_signal_parse(call->operands[1] ?: "TERM", err);
	if (signal < 0)
		return signal;
	request.signal = signal;
	request.has_all = request.all = args->all;

	status = state_status(state);
	if (status != CONTAINER_CREATING && status != CONTAINER_STOPPED)
		result = supervisor_call(state->dir_fd, "Kill", &request, NULL, NULL, err);
	if (result == -ESRCH)
		result = signal_standin(state, signal, err);
	return result == -ESRCH && args->all ? 0 : result;
}

static const struct cli_option kill_options[] = {
	CLI_FLAG("all", 'a', struct kill_args, all, "signal every process in the container"),
	CLI_END,
};

const struct cli_command cmd_kill = {
	.name = "kill",
	.operands = "ID [SIGNAL]",
	.summary = "send a signal, by default SIGTERM, to a container's first process",
	.min_operands = 1,
	.max_operands = 2,
	.options = kill_options,
	.args_size = sizeof(struct kill_args),
	.run = kill_run,
};
