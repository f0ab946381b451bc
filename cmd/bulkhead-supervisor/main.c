/* bulkhead-supervisor: the program that owns one sandbox. supervisor/client.h starts it. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>

#include "base/log.h"
#include "base/process.h"
#include "protocol/supervisor_launch.h"
#include "supervisor.h"

int main(int argc, char **argv)
{
	struct bh_err err;

	for (int fd = SUPERVISOR_FD_LISTENER; fd < SUPERVISOR_FD_COUNT; fd++) {
		if (argc == 5 && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0)
			continue;
		fputs(SUPERVISOR_PROGRAM " is started by bulkhead, and not by hand\n", stderr);
		return 2;
	}
	bh_log_config.fd = SUPERVISOR_FD_LOG;
	bh_log_config.level = (enum bh_log_level)strtol(argv[1], NULL, 10);
	bh_log_config.json = bh_streq(argv[2], "json");
	signal(SIGPIPE, SIG_IGN);
	bh_raise_descriptor_limit(); /* each mount takes a descriptor, and so does each stream */

	if (supervisor_run(SUPERVISOR_FD_LISTENER, SUPERVISOR_FD_CALLER,
			   bh_streq(argv[3], SUPERVISOR_LOG_STDERR), &err) == 0)
		_exit(0); /* a detached thread may still be on its way out */
	bh_error("supervise %s: %s", argv[4], err.text);
	return 1;
}
