/* A container's place in its sandbox, and its life after its creation. */
#include <signal.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/message.h"
#include "sandbox/checkpoint.h"
#include "sandbox/internal.h"
#include "sandbox/writeback.h"

/* How long a delete waits for the guest to report the exits that it has caused. */
#define EXITS_MS 2000

/* Needs the lock. */
static struct container *look_up(const struct sandbox *sandbox, const char *id)
{
	struct container *container;

	DL_FOREACH(sandbox->containers, container)
		if (bh_streq(container->id, id))
			return container;
	return NULL;
}

struct container *container_enlist(struct sandbox *sandbox, const char *id, uint32_t number,
				   Oci__Spec *spec)
{
	struct container *container = bh_new(struct container);

	container->sandbox = sandbox_hold(sandbox);
	container->references = 1; /* the list's */
	container->id = bh_strdup(id);
	container->number = number;
	container->spec = spec;
	container->root_claim_fd = -1;
	pthread_mutex_init(&container->operation, NULL);
	pthread_mutex_init(&container->write_back_lock, NULL);
	DL_APPEND(sandbox->containers, container);
	return container;
}

int container_new(struct sandbox *sandbox, const char *id, Oci__Spec *spec,
		  const struct process_owner *owner, struct process **init, struct bh_err *err)
{
	bh_guard(&sandbox->lock);
	struct container *container;

	if (look_up(sandbox, id))
		return bh_refuse_because(err, BH_REASON_ID_IN_USE, EEXIST, "the id %s is in use",
					 id);
	container = container_enlist(sandbox, id, ++sandbox->last_number, spec);
	*init = process_enlist(container, container->number, NULL, owner);
	return 0;
}

struct container *container_hold(struct container *container)
{
	atomic_fetch_add(&container->references, 1);
	return container;
}

void container_release(struct container *container)
{
	if (!container || atomic_fetch_sub(&container->references, 1) > 1)
		return;
	restore_end(container, container->restore, false);
	bh_closep(&container->root_claim_fd);
	tree_free(container->tree);
	tree_free(container->lower);
	cgroup_free(container->cgroup);
	bh_message_free(container->request);
	bh_message_free(container->spec);
	sandbox_release(container->sandbox);
	free(container->id);
	free(container);
}

int container_find(struct sandbox *sandbox, const char *id, struct container **out,
		   struct bh_err *err)
{
	bh_guard(&sandbox->lock);
	struct container *container = look_up(sandbox, id);

	if (!container)
		return bh_refuse_because(err, BH_REASON_NO_CONTAINER, ESRCH,
					 "the sandbox has no container %s", id);
	*out = container_hold(container);
	return 0;
}

/* The list is in the order of the numbers. */
struct container *container_next(struct sandbox *sandbox, uint32_t number)
{
	bh_guard(&sandbox->lock);
	struct container *container;

	DL_FOREACH(sandbox->containers, container)
		if (container->number > number)
			return container_hold(container);
	return NULL;
}

void container_delist(struct container *container)
{
	struct sandbox *sandbox = container->sandbox;
	bh_auto(process_releasep) struct process *init = process_find(sandbox, container->number);

	if (init) {
		process_report_exit(init, &(struct process_exit){ 128 + SIGKILL });
		process_delist(init);
	}

	bh_guard(&sandbox->lock);
	if (!container->prev)
		return;
	DL_DELETE(sandbox->containers, container);
	container->prev = NULL;
	atomic_fetch_sub(&container->references, 1); /* our caller has another */
}

const char *container_id(const struct container *container)
{
	return container->id;
}

uint32_t container_number(const struct container *container)
{
	return container->number;
}

const Oci__Spec *container_spec(const struct container *container)
{
	return container->spec;
}

struct sandbox *container_sandbox(const struct container *container)
{
	return container->sandbox;
}

int container_mount_namespace_fd(const struct container *container)
{
	return container->tree->namespace_fd;
}

enum container_status container_status(struct container *container)
{
	bh_guard(&container->sandbox->lock);

	return container->status;
}

void container_set_status(struct container *container, enum container_status status)
{
	bh_guard(&container->sandbox->lock);

	if (container->status != CONTAINER_STOPPED)
		container->status = status;
}

static void kill_init(struct container *container)
{
	bh_auto(process_releasep) struct process *init =
		process_find(container->sandbox, container->number);
	struct bh_err ignored; /* it has exited already */

	if (init)
		process_signal(init, SIGKILL, 0, &ignored);
}

static int run_program(struct container *container, struct bh_err *err)
{
	struct sandbox *sandbox = container->sandbox;
	struct process *init;
	int result;

	if (sandbox_sync_network(sandbox, container, err) < 0)
		return bh_err_result(err);
	if (!container->for_commands)
		audit_record(sandbox_audit(sandbox),
			     &(struct audit_event){ AUDIT_START, container->id, container->number,
						    container->spec->process });
	result = agent_start(sandbox->agent, container->number, err);
	restore_end(container, bh_take(&container->restore), true);
	if (result < 0)
		return result;
	container_set_status(container, CONTAINER_RUNNING);

	bh_guard(&sandbox->lock);
	init = process_look_up(sandbox, container->number);
	if (init)
		init->started = true;
	return 0;
}

int container_start(struct container *container, struct bh_err *err)
{
	bh_guard(&container->operation);

	if (container_check_start(container_status(container), err) < 0)
		return bh_err_result(err);
	if (run_program(container, err) == 0)
		return 0;
	kill_init(container);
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
	if (agent_pause(container->sandbox->agent, container->number, err) < 0) {
		/* Some of it may be frozen, and no caller resumes what is said to run. */
		thaw(container, &ignored);
		return bh_err_result(err);
	}
	container->status_before_pause = status;
	container_set_status(container, CONTAINER_PAUSED);
	return 0;
}

int container_resume(struct container *container, struct bh_err *err)
{
	bh_guard(&container->operation);
	enum container_status status = container_status(container);

	if (status != CONTAINER_PAUSED)
		return container_refuse(status, err);
	if (thaw(container, err) < 0)
		return bh_err_result(err);
	container_set_status(container, container->status_before_pause);
	return 0;
}

int container_update(struct container *container, const Oci__Resources *changes, struct bh_err *err)
{
	struct sandbox *sandbox = container->sandbox;
	bh_auto(bh_message_freep) Oci__Resources *admitted = NULL;
	bh_guard(&container->operation);

	if (container_check_exec(container_status(container), true, err) < 0 ||
	    enforcer_admit_update(sandbox->enforcer, changes, &admitted, err) < 0)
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
	if (sandbox_check_running(container->sandbox, err) < 0)
		return bh_err_result(err);
	return agent_stats(container->sandbox->agent, container->number, out, err);
}

int container_ps(struct container *container, Agent__ProcessList **out, struct bh_err *err)
{
	if (sandbox_check_running(container->sandbox, err) < 0)
		return bh_err_result(err);
	return agent_processes(container->sandbox->agent, container->number, out, err);
}

/* Ends a guest that will not let go of a container, and with it the other containers. */
static void give_up_on_guest(struct container *container, const char *cause)
{
	bh_warn("delete %s: %s: stopping the sandbox", container->id, cause);
	sandbox_cancel(container->sandbox);
}

/* A start has no time limit, but one whose process has been killed must end. */
static void await_operation(struct container *container)
{
	struct timespec limit;

	clock_gettime(CLOCK_MONOTONIC, &limit);
	limit.tv_sec += AGENT_TIMEOUT_MS / 1000;
	if (pthread_mutex_clocklock(&container->operation, CLOCK_MONOTONIC, &limit) == 0)
		pthread_mutex_unlock(&container->operation);
	else
		give_up_on_guest(container, "the guest does not answer");
}

static void remove_sockets(struct container *container)
{
	struct sandbox *sandbox = container->sandbox;
	bh_guard(&sandbox->parts);

	if (sandbox->network)
		network_remove_sockets(sandbox->network, container->number);
}

static void remove_from_guest(struct container *container)
{
	struct sandbox *sandbox = container->sandbox;
	struct bh_err err;

	if (container->in_guest && agent_delete(sandbox->agent, container->number, &err) < 0 &&
	    err.code != ESRCH && !guest_has_ended(sandbox))
		give_up_on_guest(container, err.text);
	container->in_guest = false;
	restore_end(container, bh_take(&container->restore), false);
	if (container->has_pod_volumes)
		agent_reclaim_volumes(sandbox->agent, container->number, &err);
	remove_sockets(container);
	resources_remove(sandbox->resources, container->number);
	if (container->lower)
		tree_withdraw(container->lower, sandbox->vm);
	if (container->tree && tree_withdraw(container->tree, sandbox->vm))
		enforcer_unprotect(sandbox->enforcer, sandbox->vm, container->tree);
}

/* An exec waits for the guest without a limit, and a guest may withhold its answer. */
static bool await_execs(struct container *container)
{
	int64_t deadline_ms = bh_deadline_ms(AGENT_TIMEOUT_MS);
	struct sandbox *sandbox = container->sandbox;
	bh_guard(&sandbox->lock);

	while (container->execs_in_flight > 0)
		if (!bh_cond_wait(&sandbox->changed, &sandbox->lock, deadline_ms))
			return false;
	return true;
}

/* Needs the lock. */
static bool awaits_an_exit(const struct container *container)
{
	const struct process *process;

	DL_FOREACH(container->sandbox->processes, process)
		if (process->container == container && process->in_guest && !process->exited)
			return true;
	return false;
}

/* Counts as killed those processes whose exit the guest does not report soon. */
static void conclude_processes(struct container *container)
{
	int64_t deadline_ms = bh_deadline_ms(EXITS_MS);
	struct sandbox *sandbox = container->sandbox;
	struct process *process;
	bh_guard(&sandbox->lock);

	while (awaits_an_exit(container) &&
	       bh_cond_wait(&sandbox->changed, &sandbox->lock, deadline_ms))
		continue;
	DL_FOREACH(sandbox->processes, process)
		if (process->container == container && !process->exited)
			process_conclude(process, &(struct process_exit){ 128 + SIGKILL });
}

void container_delete(struct container *container)
{
	container_cancel(container);
	if (container_status(container) != CONTAINER_CREATING) {
		write_back_kill(container, container->number);
		kill_init(container);
		await_operation(container);
	}

	bh_guard(&container->operation);
	container_set_status(container, CONTAINER_STOPPED);
	if (container->prepared)
		remove_from_guest(container);
	container->prepared = false;
	bh_closep(&container->root_claim_fd);
	if (!await_execs(container))
		give_up_on_guest(container, "the guest does not answer an exec");
	conclude_processes(container);
	annex_leave(container);
	container_delist(container);
}
