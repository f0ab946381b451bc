/* The statuses of a command that runs another, as in the shell, and in env(1) and timeout(1). */
#pragma once

#include <stdio.h>

#include "base/err.h"

#define SHELL_STATUS_OWN_FAILURE 125
#define SHELL_STATUS_CANNOT_RUN 126
#define SHELL_STATUS_NOT_FOUND 127

/* Reports an error that is the program's, and returns its status. Any other stays a failure. */
static inline int shell_status_of(const struct bh_err *err)
{
	if (err->kind != BH_ERR_PROGRAM_NOT_FOUND && err->kind != BH_ERR_PROGRAM_NOT_EXECUTABLE)
		return bh_err_result(err);
	fprintf(stderr, "bulkhead: %s\n", err->text);
	return err->kind == BH_ERR_PROGRAM_NOT_FOUND ? SHELL_STATUS_NOT_FOUND
						     : SHELL_STATUS_CANNOT_RUN;
}
