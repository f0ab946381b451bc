#include "agent/container/builtin.h"

#include <stdio.h>
#include <sys/prctl.h>

#include "agent/container/init.h"
#include "agent/envd/envd.h"
#include "copy/copy.h"

static int copy(Agent__Builtin builtin, const Oci__Process *process, struct bh_err *err)
{
	char *const *args = process->args;

	if (builtin == AGENT__BUILTIN__SEND_FILES && process->n_args == 2)
		return copy_send(args[1], STDOUT_FILENO, err);
	if (builtin == AGENT__BUILTIN__RECEIVE_FILES && process->n_args == 3)
		return copy_receive(STDIN_FILENO,
				    &(struct copy_destination){ args[1], args[2], 0, UINT64_MAX },
				    err);
	return bh_refuse(err, ENOSYS, "the guest agent cannot run %s", args[0]);
}

int builtin_run(Agent__Builtin builtin, const Oci__Process *process, int control_fd)
{
	struct bh_err err;

	prctl(PR_SET_NAME, process->args[0]);
	if (builtin == AGENT__BUILTIN__INIT) {
		init_prepare(process->n_args > 1 ? process->args[1] : "/");
		close(control_fd);
		return init_run();
	}
	close(control_fd);
	if ((builtin == AGENT__BUILTIN__ENVD ? envd_start(&err) : copy(builtin, process, &err)) ==
	    0)
		return EXIT_SUCCESS;
	dprintf(STDERR_FILENO, "%s\n", err.text);
	return EXIT_FAILURE;
}
