/* The states of a container, and the refusal of a request that does not suit its state. */
#pragma once

#include "base/err.h"

enum container_status {
	CONTAINER_CREATING,
	CONTAINER_CREATED,
	CONTAINER_RUNNING,
	CONTAINER_PAUSED,
	CONTAINER_STOPPED,
};

/* Returns the runtime spec's name for it. */
const char *container_status_name(enum container_status status);

/* Always fails, with EBUSY and with the status as the error's reason. */
int container_refuse(enum container_status status, struct bh_err *err);

/* Each fails in that way unless the status allows the request. */
int container_check_start(enum container_status status, struct bh_err *err);
int container_check_exec(enum container_status status, bool ignore_paused, struct bh_err *err);

/* Always fails, with ESRCH: the request needs a process that has exited. */
int container_refuse_gone(struct bh_err *err);
