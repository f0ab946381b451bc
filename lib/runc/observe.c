#include "runc/observe.h"

#include "base/alloc.h"
#include "base/message.h"
#include "enforce/audit.h"

/* How often a call that waits for news asks whether it is still of use. */
#define CHECK_MS 2000

static void add_standin(Supervisor__V1__ProcessList *list, struct process *process)
{
	pid_t pid = runc_process_live_pid(process);

	if (pid)
		list->standin_pids[list->n_standin_pids++] = pid;
}

int observe_processes(struct ttrpc_call *call, struct runc_container *container,
		      const void *request, struct bh_err *err)
{
	Supervisor__V1__ProcessList reply = SUPERVISOR__V1__PROCESS_LIST__INIT;
	bh_auto(process_list_free) struct process_list execs = { 0 };
	bh_auto(bh_message_freep) Agent__ProcessList *list = NULL;
	bh_auto(bh_freep) pid_t *pids = NULL;

	if (container_ps(container->core, &list, err) < 0)
		return bh_err_result(err);
	execs = process_list_execs(container->core);
	reply.standin_pids = pids = bh_alloc(1 + execs.count, sizeof(pid_t));
	add_standin(&reply, container->init->process);
	for (size_t i = 0; i < execs.count; i++)
		add_standin(&reply, execs.items[i]);
	reply.n_in_guest = list->n_processes;
	reply.in_guest = list->processes;
	return ttrpc_reply(call, &reply);
}

int observe_stats(struct ttrpc_call *call, struct runc_container *container, const void *request,
		  struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__ContainerStats *stats = NULL;

	return container_stats(container->core, &stats, err) ?: ttrpc_reply(call, stats);
}

int observe_await_oom(struct ttrpc_call *call, struct runc_container *container,
		      const void *request, struct bh_err *err)
{
	Supervisor__V1__OomKills kills = *(const Supervisor__V1__OomKills *)request;

	while (!container_await_oom(container->core, &kills.count, CHECK_MS) &&
	       !ttrpc_is_abandoned(call))
		continue;
	return ttrpc_reply(call, &kills);
}

/* The log is the sandbox's, which may outlive this container. */
int observe_await_violations(struct ttrpc_call *call, struct runc_container *container,
			     const void *request, struct bh_err *err)
{
	bh_auto(bh_message_freep) Supervisor__V1__Violations *batch = NULL;
	struct audit *audit = sandbox_audit(container->sandbox);
	const Supervisor__V1__Violations *seen = request;

	for (bool last = !audit; !batch && !last;) {
		last = ttrpc_is_abandoned(call) ||
		       container_status(container->core) == CONTAINER_STOPPED;
		batch = audit_await_violations(audit, seen->count, CHECK_MS);
	}
	return ttrpc_reply(call, batch ?: seen);
}
