#include "sandbox/status.h"

static const struct {
	const char *name;
	enum bh_err_reason reason;
} statuses[] = {
	[CONTAINER_CREATING] = { "creating", BH_REASON_CREATING },
	[CONTAINER_CREATED] = { "created", BH_REASON_CREATED },
	[CONTAINER_RUNNING] = { "running", BH_REASON_RUNNING },
	[CONTAINER_PAUSED] = { "paused", BH_REASON_PAUSED },
	[CONTAINER_STOPPED] = { "stopped", BH_REASON_STOPPED },
};

const char *container_status_name(enum container_status status)
{
	return statuses[status].name;
}

int container_refuse(enum container_status status, struct bh_err *err)
{
	return bh_refuse_because(err, statuses[status].reason, EBUSY,
				 "the container's status is %s", statuses[status].name);
}

int container_check_start(enum container_status status, struct bh_err *err)
{
	return status == CONTAINER_CREATED ? 0 : container_refuse(status, err);
}

int container_check_exec(enum container_status status, bool ignore_paused, struct bh_err *err)
{
	if (status == CONTAINER_STOPPED || status == CONTAINER_CREATING ||
	    (status == CONTAINER_PAUSED && !ignore_paused))
		return container_refuse(status, err);
	return 0;
}

int container_refuse_gone(struct bh_err *err)
{
	return bh_refuse_because(err, BH_REASON_STOPPED, ESRCH, "the process has exited");
}
