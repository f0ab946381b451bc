/* A container's life after its creation. */
#include <signal.h>
#include <utlist.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/message.h"
#include "sandbox/checkpoint.h"
#include "runc/hooks.h"
#include "sandbox/internal.h"
#include "sandbox/writeback.h"

/* For the last output of processes that a delete has killed. */
#define DRAIN_MS 2000

struct container *container_hold(struct container *container)
{
	atomic_fetch_add(&container->references, 1);
	return container;
}

void container_release(struct container *container)
{
	if (!container || atomic_fetch_sub(&container->references, 1) > 1)
		return;
	tree_free(container->tree);
	state_free(container->state);
	bh_message_free(container->spec);
	free(container);
}

struct container *container_find(struct sandbox *sandbox, uint32_t number)
{
	bh_guard(&sandbox->lock);
	struct container *container;

	DL_SEARCH_SCALAR(sandbox->containers, container, number, number);
	return container ? container_hold(container) : NULL;
}

struct audit *container_audit(const struct container *container)
{
	return enforcer_audit(container->sandbox->enforcer);
}

const char *container_id(const struct container *container)
{
	return container->state->record->id;
}

bool container_is_first(const struct container *container)
{
	return container == container->sandbox->first;
}

uint32_t container_number(const struct container *container)
{
	return container->number;
}

enum container_status container_status(struct container *container)
{
	bh_guard(&container->sandbox->lock);

	return container->status;
}

int container_set_status(struct container *container, enum container_status status,
			 struct bh_err *err)
{
	pthread_mutex_lock(&container->sandbox->lock);
	if (container->status != CONTAINER_STOPPED)
		container->status = status;
	pthread_mutex_unlock(&container->sandbox->lock);
	return state_save_status(container->state, status, err);
}

static int run_poststart_hooks(const struct container *container, struct bh_err *err)
{
	const State__Record *record = container->state->record;
	const struct hook_place place = { .cwd = record->bundle, .network_fd = -1 };
	const Oci__Hooks *hooks = container->spec->hooks;
	bh_auto(bh_freep) char *input =
		state_for_hooks(container->state, CONTAINER_RUNNING, record->standin->pid);

	return hooks_run("poststart", hooks->poststart, hooks->n_poststart, input, &place, err);
}

/* A program finds the network as it is on the host at the moment that it starts. */
static int catch_up_network(struct sandbox *sandbox, struct bh_err *err)
{
	if (network_start(sandbox->network, err) == 0)
		return 0;
	bh_err_prepend(err, "connect the guest to its network");
	return guest_explain(sandbox, err);
}

static int run_program(struct container *container, struct bh_err *err)
{
	struct sandbox *sandbox = container->sandbox;
	int result;

	if (catch_up_network(sandbox, err) < 0)
		return bh_err_result(err);
	audit_record(container_audit(container),
		     &(struct audit_event){ AUDIT_START, container_id(container), container->number,
					    container->spec->process });
	result = agent_start(sandbox->agent, container->number, err);
	restore_end(container, bh_take(&container->restore));
	if (result < 0 || container_set_status(container, CONTAINER_RUNNING, err) < 0)
		return bh_err_result(err);
	return run_poststart_hooks(container, err);
}

int container_refuse(enum container_status status, struct bh_err *err)
{
	static const enum bh_err_reason reasons[] = {
		[CONTAINER_CREATING] = BH_REASON_CREATING, [CONTAINER_CREATED] = BH_REASON_CREATED,
		[CONTAINER_RUNNING] = BH_REASON_RUNNING,   [CONTAINER_PAUSED] = BH_REASON_PAUSED,
		[CONTAINER_STOPPED] = BH_REASON_STOPPED,
	};

	return bh_refuse_because(err, reasons[status], EBUSY, "the container's status is %s",
				 container_status_name(status));
}

int container_refuse_start(enum container_status status, struct bh_err *err)
{
	return status == CONTAINER_CREATED ? 0 : container_refuse(status, err);
}

int container_start(struct container *container, struct bh_err *err)
{
	bh_guard(&container->operation);
	struct bh_err ignored;

	if (container_refuse_start(container_status(container), err) < 0)
		return bh_err_result(err);
	if (run_program(container, err) == 0)
		return 0;
	container_signal(container, SIGKILL, false, &ignored);
	return bh_err_result(err);
}

static int thaw(const struct container *container, struct bh_err *err)
{
	clock_sync_catch_up(container->sandbox->clock);
	return agent_resume(container->sandbox->agent, container->number, err);
}

int container_pause(struct container *container, struct bh_err *err)
{
	bh_guard(&container->operation);
	enum container_status status = container_status(container);
	struct bh_err ignored;

	if (status != CONTAINER_RUNNING && status != CONTAINER_CREATED)
		return container_refuse(status, err);
	container->status_before_pause = status;
	if (agent_pause(container->sandbox->agent, container->number, err) == 0 &&
	    container_set_status(container, CONTAINER_PAUSED, err) == 0)
		return 0;
	/* Some of it may be frozen, and no caller resumes what is said to run. */
	thaw(container, &ignored);
	container_set_status(container, status, &ignored);
	return bh_err_result(err);
}

int container_resume(struct container *container, struct bh_err *err)
{
	bh_guard(&container->operation);
	enum container_status status = container_status(container);
	struct bh_err ignored;

	if (status != CONTAINER_PAUSED)
		return container_refuse(status, err);
	if (thaw(container, err) < 0)
		return bh_err_result(err);
	if (container_set_status(container, container->status_before_pause, err) == 0)
		return 0;
	/* Callers read the record, which still says that it is paused. */
	agent_pause(container->sandbox->agent, container->number, &ignored);
	container_set_status(container, CONTAINER_PAUSED, &ignored);
	return bh_err_result(err);
}

int container_refuse_exec(enum container_status status, bool ignore_paused, struct bh_err *err)
{
	if (status == CONTAINER_STOPPED || status == CONTAINER_CREATING ||
	    (status == CONTAINER_PAUSED && !ignore_paused))
		return container_refuse(status, err);
	return 0;
}

int container_exec(struct container *container, const struct exec_config *config, uint32_t *number,
		   struct bh_err *err)
{
	const struct process_stdio stdio = { config->process->terminal };
	Agent__ExecRequest request = AGENT__EXEC_REQUEST__INIT;
	bh_auto(process_freep) struct process *process = NULL;
	bh_auto(bh_message_freep) Oci__Process *admitted = NULL;
	int result;

	clock_sync_catch_up(container->sandbox->clock);
	if (container_refuse_exec(container_status(container), config->ignore_paused, err) < 0 ||
	    catch_up_network(container->sandbox, err) < 0 ||
	    process_new(container, process_next_number(container->sandbox), config->standin, stdio,
			&process, err) < 0) {
		bh_closep(&config->standin->link_fd);
		return bh_err_result(err);
	}
	request.container = container->number;
	request.process = process->number;
	request.spec = admitted =
		enforcer_admit_process(container->sandbox->enforcer, config->process);
	request.stdio = &process->stdio;
	request.cgroup = (char *)config->cgroup;
	audit_record(container_audit(container),
		     &(struct audit_event){ AUDIT_EXEC, container_id(container), process->number,
					    admitted });

	result = agent_exec(container->sandbox->agent, &request, err);
	if (result < 0) {
		err->reason = err->reason ?: BH_REASON_LAUNCH_FAILED;
		return result;
	}
	if (process_await_standin(process, err) < 0) {
		sandbox_signal(container->sandbox, process->number, SIGKILL, &(struct bh_err){ 0 });
		return bh_err_result(err);
	}
	*number = process->number;
	return process_follow(&process, err);
}

int container_update(struct container *container, const Oci__Resources *changes, struct bh_err *err)
{
	struct sandbox *sandbox = container->sandbox;
	bh_auto(bh_message_freep) Oci__Resources *admitted = NULL;
	bh_guard(&container->operation);

	if (container_status(container) == CONTAINER_STOPPED)
		return container_refuse(CONTAINER_STOPPED, err);
	if (enforcer_admit_update(sandbox->enforcer, changes, &admitted, err) < 0)
		return bh_err_result(err);
	if (resources_update(sandbox->resources, sandbox->vm, sandbox->agent, container->number,
			     admitted, err) == 0)
		return 0;
	return guest_explain(sandbox, err);
}

bool container_await_oom(struct container *container, uint64_t *count, int timeout_ms)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	struct sandbox *sandbox = container->sandbox;
	bh_guard(&sandbox->lock);

	while (container->oom_kills <= *count && container->status != CONTAINER_STOPPED)
		if (!bh_cond_wait(&sandbox->changed, &sandbox->lock, deadline_ms))
			return false;
	*count = container->oom_kills;
	return true;
}

int container_stats(struct container *container, Agent__ContainerStats **out, struct bh_err *err)
{
	return agent_stats(container->sandbox->agent, container->number, out, err);
}

int container_processes(struct container *container, Agent__ProcessList **out, struct bh_err *err)
{
	return agent_processes(container->sandbox->agent, container->number, out, err);
}

static void delist(struct container *container)
{
	struct sandbox *sandbox = container->sandbox;
	bh_guard(&sandbox->lock);

	container->status = CONTAINER_STOPPED;
	if (container->prev)
		DL_DELETE(sandbox->containers, container);
	container->prev = NULL;
}

/* A guest that will not let go of a container loses its life, and so its other containers. */
static void remove_from_guest(struct container *container)
{
	struct sandbox *sandbox = container->sandbox;
	struct bh_err err;

	if (container->in_guest && agent_delete(sandbox->agent, container->number, &err) < 0 &&
	    err.code != ESRCH && !guest_has_ended(sandbox)) {
		bh_warn("delete %s: %s: stopping the sandbox", container_id(container), err.text);
		guest_stop(sandbox);
	}
	container->in_guest = false;
	restore_end(container, bh_take(&container->restore));
	if (container->has_pod_volumes)
		agent_reclaim_volumes(sandbox->agent, container->number, &err);
	if (sandbox->network)
		network_remove_sockets(sandbox->network, container->number);
	if (sandbox->resources)
		resources_remove(sandbox->resources, container->number);
	if (container->tree && tree_withdraw(container->tree, sandbox->vm))
		enforcer_unprotect(sandbox->enforcer, sandbox->vm, container->tree);
}

/* A start has no time limit, but one whose process has been killed must end. */
static void abort_operation(struct container *container)
{
	struct timespec limit;
	struct bh_err ignored;

	container_signal(container, SIGKILL, false, &ignored);
	clock_gettime(CLOCK_MONOTONIC, &limit);
	limit.tv_sec += AGENT_TIMEOUT_MS / 1000;
	if (pthread_mutex_clocklock(&container->operation, CLOCK_MONOTONIC, &limit) == 0) {
		pthread_mutex_unlock(&container->operation);
		return;
	}
	bh_warn("delete %s: the guest does not answer: stopping the sandbox",
		container_id(container));
	guest_stop(container->sandbox);
}

int container_delete(struct container *container, struct bh_err *err)
{
	struct sandbox *sandbox = container->sandbox;

	/* Before the lock: a start that waits for the guest holds it. */
	if (container == sandbox->first) {
		write_back_kill_all(sandbox);
		guest_stop(sandbox);
	} else if (container_status(container) != CONTAINER_CREATING) {
		write_back_kill(sandbox, container->number);
		abort_operation(container);
	}

	bh_guard(&container->operation);
	delist(container);
	remove_from_guest(container);
	process_await_all(sandbox, container, DRAIN_MS);
	process_dismiss(sandbox, container);
	return state_destroy(container->state, err);
}
