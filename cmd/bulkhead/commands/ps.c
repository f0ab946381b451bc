#include <inttypes.h>

#include "base/message.h"
#include "commands.h"
#include "lookup.h"
#include "supervisor/client.h"

struct ps_args {
	const char *format;
};

/* Callers look these up on the host, so they are the stand-ins'. */
static void print_json(const Supervisor__V1__ProcessList *list)
{
	size_t count = list ? list->n_standin_pids : 0;

	for (size_t i = 0; i < count; i++)
		printf("%c%d", i ? ',' : '[', list->standin_pids[i]);
	puts(count ? "]" : "null");
}

static void print_table(const Supervisor__V1__ProcessList *list)
{
	struct cli_table table = { 0 };

	cli_table_row(&table, "UID\tPID\tPPID\tTIME\tCMD");
	for (size_t i = 0; list && i < list->n_in_guest; i++) {
		const Agent__ProcessInfo *process = list->in_guest[i];
		uint64_t s = process->cpu_ms / 1000;

		cli_table_row(&table, "%u\t%u\t%u\t%02" PRIu64 ":%02u:%02u\t%s", process->uid,
			      process->pid, process->parent_pid, s / 3600, (unsigned)(s / 60 % 60),
			      (unsigned)(s % 60), process->command);
	}
	cli_table_print(&table);
}

static int ps_run(const struct cli_call *call, struct bh_err *err)
{
	bh_auto(bh_message_freep) Supervisor__V1__ProcessList *list = NULL;
	bh_auto(state_freep) struct state *state = NULL;
	const struct ps_args *args = call->args;
	char **unknown = call->operands + 1 + bh_streq(call->operands[1], "-ef");
	int json = cli_format_is_json(args->format, err);

	if (json < 0 || lookup_container(call->globals, call->operands[0], &state, err) < 0)
		return bh_err_result(err);
	if (!json && *unknown)
		return bh_refuse(
			err, ENOTSUP,
			"\"%s\": the host's ps cannot see into a virtual machine; exec ps in the container",
			*unknown);
	if (supervisor_observe(state->dir_fd, state->record->id, "Processes", &list, err) < 0 &&
	    err->code != ESRCH)
		return bh_err_result(err);
	(json ? print_json : print_table)(list);
	return 0;
}

static const struct cli_option ps_options[] = {
	CLI_STRING("format", 'f', struct ps_args, format, "FORMAT",
		   "table (the default): the guest's processes; json: the stand-ins' pids"),
	CLI_END,
};

const struct cli_command cmd_ps = {
	.name = "ps",
	.operands = "ID",
	.summary = "list a container's processes",
	.min_operands = 1,
	.max_operands = CLI_ANY_NUMBER,
	.options_first = true,
	.options = ps_options,
	.args_size = sizeof(struct ps_args),
	.run = ps_run,
};
