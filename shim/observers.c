/* Answers `bulkhead ps` and `events`, as a supervisor would. */
#include "address.h"
#include "protocol/supervisor_launch.h"
#include "runc/observe.h"
#include "shim.h"

static int answer(observer *observe, struct ttrpc_call *call, const char *id, const void *request,
		  struct bh_err *err)
{
	bh_auto(proc_releasep) struct proc *init = NULL;

	if (task_find_init(ttrpc_context(call), id ?: "", &init, err) < 0)
		return bh_err_result(err);
	return observe(call, init->base.container, request, err);
}

static int handle_processes(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return answer(observe_processes, call, ((const Supervisor__V1__ContainerRef *)request)->id,
		      request, err);
}

static int handle_stats(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return answer(observe_stats, call, ((const Supervisor__V1__ContainerRef *)request)->id,
		      request, err);
}

static int handle_await_oom(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return answer(observe_await_oom, call, ((const Supervisor__V1__OomKills *)request)->id,
		      request, err);
}

static int handle_await_violations(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	return answer(observe_await_violations, call,
		      ((const Supervisor__V1__Violations *)request)->id, request, err);
}

const struct ttrpc_method observer_methods[] = {
	{ "ProcessesOf", handle_processes },
	{ "StatsOf", handle_stats },
	{ "AwaitOom", handle_await_oom },
	{ "AwaitViolations", handle_await_violations },
	{ 0 },
};

int observers_invite(const struct shim *shim, const struct state *state, struct bh_err *err)
{
	if (symlinkat(address_path(shim->address), state->dir_fd, SUPERVISOR_SOCKET_NAME) < 0)
		return bh_fail(err, errno, "link to the shim's socket in %s", state->path);
	return 0;
}
