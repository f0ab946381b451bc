#include "runc/container.h"

#include <fcntl.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/message.h"
#include "base/process.h"
#include "runc/hooks.h"
#include "runc/mates.h"
#include "sandbox/mate.h"
#include "sandbox/uts.h"

/* How long stand-ins get for the last output of processes that have been killed. */
#define DRAIN_MS 2000

int runc_container_new(struct sandbox *sandbox, const struct runc_container_config *config,
		       struct runc_container **out, struct bh_err *err)
{
	bh_auto(bh_closep) int pidfd = fcntl(config->standin->pidfd, F_DUPFD_CLOEXEC, 0);
	bh_auto(bh_freep) struct runc_container *container = bh_new(struct runc_container);
	struct runc_process *init = config->init;
	struct process_owner owner;

	if (pidfd < 0)
		return bh_fail(err, errno, "keep the stand-in's pidfd");
	pthread_mutex_init(&container->operation, NULL);
	pthread_mutex_init(&container->lock, NULL);
	pthread_cond_init(&container->changed, NULL);
	container->sandbox = sandbox;
	container->init = init;
	container->role = config->role;
	container->owns_sandbox = config->role == RUNC_OWNER;
	owner = runc_process_init(init, container);
	if (container_new(sandbox, config->state->record->id, config->spec, &owner, &init->process,
			  err) < 0)
		return bh_err_result(err);
	container->core = process_container(init->process);
	container->state = config->state;
	container->standin_pidfd = bh_take_fd(&pidfd);
	runc_process_take_link(init, config->standin);
	*out = bh_take(&container);
	return 0;
}

void runc_container_free(struct runc_container *container)
{
	state_free(container->state);
	close(container->standin_pidfd);
	free(container);
}

/* Saves the record before anything exists that could outlive us, so that a delete can find it. */
static int record(struct runc_container *container, const char *bundle, struct bh_err *err)
{
	const Oci__Spec *spec = container_spec(container->core);
	State__Record *record = container->state->record;

	record->oci_version = bh_strdup(spec->oci_version);
	record->bundle = bh_strdup(bundle);
	record->rootfs = spec->root->path[0] == '/' ? bh_strdup(spec->root->path)
						    : bh_format("%s/%s", bundle, spec->root->path);
	record->engine = bh_strdup(vm_engine_name(sandbox_engine(container->sandbox)));
	record->annotations = bh_message_copy_list(spec->annotations, spec->n_annotations,
						   &record->n_annotations);
	record->poststop = bh_message_copy_list(spec->hooks->poststop, spec->hooks->n_poststop,
						&record->n_poststop);
	record->process = bh_message_copy(spec->process);
	if (host_process_describe(container->init->pid, &record->standin, err) < 0)
		return bh_err_result(err);
	return state_save_status(container->state, CONTAINER_CREATING, err);
}

static int prepare(struct runc_container *container, const struct runc_create_options *options,
		   const struct staging *staging, struct bh_err *err)
{
	struct container_config config = options->container;
	bh_auto(bh_freep) char *hook_input = NULL;

	/* A startContainer hook sees the container's init as pid 1. */
	if (container_spec(container->core)->hooks->n_start_container > 0)
		hook_input = state_for_hooks(container->state, CONTAINER_CREATED, 1);
	config.dir = container->state->path;
	config.hook_input = hook_input;
	config.staging = staging->added_count > 0 ? staging : NULL;
	config.host_pid = container->init->pid;
	config.pod_member = container->role == RUNC_POD_MEMBER;
	return container_prepare(container->core, &config, err);
}

/* Hooks find the container's namespaces through its stand-in. */
static int run_create_hooks(struct runc_container *container, int mounts_fd, struct bh_err *err)
{
	const State__Record *record = container->state->record;
	const Oci__Hooks *hooks = container_spec(container->core)->hooks;
	const struct hook_namespaces namespaces = { container_network_fd(container->core),
						    mounts_fd };
	const struct hook_place runtime = { record->bundle, container->standin_pidfd };
	const struct hook_place inside = { record->rootfs, container->standin_pidfd, &namespaces };
	bh_auto(bh_freep) char *input =
		state_for_hooks(container->state, CONTAINER_CREATING, container->init->pid);

	if (runc_process_stage(container->init, mounts_fd, err) < 0 ||
	    hooks_run("prestart", hooks->prestart, hooks->n_prestart, input, &runtime, err) < 0 ||
	    hooks_run("createRuntime", hooks->create_runtime, hooks->n_create_runtime, input,
		      &runtime, err) < 0)
		return bh_err_result(err);
	return hooks_run("createContainer", hooks->create_container, hooks->n_create_container,
			 input, &inside, err);
}

/* The hooks come first, since what they mount is to be part of the container's tree. */
static int prepare_with_hooks(struct runc_container *container,
			      const struct runc_create_options *options, struct bh_err *err)
{
	bh_auto(staging_close) struct staging staging = STAGING_NONE;
	const Oci__Spec *spec = container_spec(container->core);
	const Oci__Hooks *hooks = spec->hooks;

	/*
	 * Podman gives the stand-in's UTS namespace to a pod's other members, so it needs the
	 * names.
	 */
	if (uts_set_names(container->standin_pidfd, spec, err) < 0)
		return bh_err_result(err);
	if ((hooks->n_prestart || hooks->n_create_runtime || hooks->n_create_container) &&
	    (staging_open(container->state->record->rootfs, &staging, err) < 0 ||
	     run_create_hooks(container, staging.namespace_fd, err) < 0 ||
	     staging_find_mounts(&staging, err) < 0))
		return bh_err_result(err);
	return prepare(container, options, &staging, err);
}

/* Once this has succeeded, a cancellation comes too late. */
static int commit(struct runc_container *container, struct bh_err *err)
{
	bh_guard(&container->lock);

	if (container->cancelled)
		return bh_refuse(err, ECANCELED, "the container's creation was cancelled");
	container->created = true;
	return 0;
}

static int create(struct runc_container *container, const struct runc_create_options *options,
		  struct bh_err *err)
{
	const struct process_stdio stdio = { container_spec(container->core)->process->terminal };
	struct sandbox *sandbox = container->sandbox;
	bh_guard(&container->operation);

	if ((container->owns_sandbox && sandbox_prepare(sandbox, options->sandbox, err) < 0) ||
	    record(container, options->container.bundle, err) < 0)
		return bh_err_result(err);
	/*
	 * The stand-in goes first: it keeps a systemd scope alive, should the VM's processes fail.
	 */
	if (container->owns_sandbox && (sandbox_adopt(sandbox, container->init->pid, err) < 0 ||
					sandbox_start(sandbox, err) < 0))
		return bh_err_result(err);
	if (container->role == RUNC_MATE && mate_join(container->core, container->state->dir_fd,
						      options->sandbox->systemd_cgroup, err) < 0)
		return bh_err_result(err);
	if (prepare_with_hooks(container, options, err) < 0 ||
	    runc_process_attach(container->init, stdio, err) < 0 ||
	    container_create(container->core, err) < 0)
		return bh_err_result(err);
	if (runc_process_await_standin(container->init, err) < 0 ||
	    state_save_status(container->state, CONTAINER_CREATED, err) < 0 ||
	    commit(container, err) < 0)
		return bh_err_result(err);
	return runc_process_follow(container->init, err);
}

static int create_mate(struct runc_container *container, const struct runc_create_options *options,
		       struct bh_err *err)
{
	bh_guard(&mates_lock);

	if (create(container, options, err) < 0 ||
	    (options->joined && options->joined(options->context, err) < 0))
		return bh_err_result(err);
	container->may_inherit = true;
	return 0;
}

static bool is_cancelled(struct runc_container *container)
{
	bh_guard(&container->lock);

	return container->cancelled;
}

int runc_container_create(struct runc_container *container,
			  const struct runc_create_options *options, struct bh_err *err)
{
	struct bh_err later;

	if ((container->role == RUNC_MATE ? create_mate : create)(container, options, err) == 0)
		return 0;
	if (is_cancelled(container))
		bh_err_set(err, ECANCELED, false, "the container's creation was cancelled");
	bh_process_signal(container->standin_pidfd, SIGKILL);
	if (runc_container_delete(container, &later) < 0)
		bh_warn("clean up after a failed create: %s", later.text);
	/* A guest that fails ends the stand-in, which looks like a cancellation. */
	if (sandbox_await_ready(container->sandbox, &later) < 0 &&
	    later.kind == BH_ERR_GUEST_FAILED)
		*err = later;
	err->reason = BH_REASON_LAUNCH_FAILED;
	return bh_err_result(err);
}

void runc_container_cancel(struct runc_container *container)
{
	bool cancelled;

	pthread_mutex_lock(&container->lock);
	cancelled = container->cancelled = !container->created;
	pthread_mutex_unlock(&container->lock);
	if (!cancelled)
		return;
	bh_process_signal(container->standin_pidfd, SIGKILL); /* which ends a hook too */
	container_cancel(container->core);
	if (container->owns_sandbox)
		sandbox_cancel(container->sandbox);
}

static int run_poststart_hooks(const struct runc_container *container, struct bh_err *err)
{
	const struct hook_place place = { container->state->record->bundle, -1 };
	const Oci__Hooks *hooks = container_spec(container->core)->hooks;
	bh_auto(bh_freep) char *input =
		state_for_hooks(container->state, CONTAINER_RUNNING, container->init->pid);

	return hooks_run("poststart", hooks->poststart, hooks->n_poststart, input, &place, err);
}

int runc_container_start(struct runc_container *container, struct bh_err *err)
{
	bh_guard(&container->operation);
	struct bh_err ignored;

	if (container_start(container->core, err) < 0)
		return bh_err_result(err);
	if (state_save_status(container->state, CONTAINER_RUNNING, err) == 0 &&
	    run_poststart_hooks(container, err) == 0)
		return 0;
	process_signal(container->init->process, SIGKILL, 0, &ignored);
	return bh_err_result(err);
}

/* Callers read the record, so a change of status that cannot be saved is undone. */
static int change_status(struct runc_container *container,
			 int (*change)(struct container *core, struct bh_err *err),
			 int (*undo)(struct container *core, struct bh_err *err),
			 struct bh_err *err)
{
	bh_guard(&container->operation);
	enum container_status status;
	struct bh_err ignored;

	if (change(container->core, err) < 0)
		return bh_err_result(err);
	status = container_status(container->core);
	if (status == CONTAINER_STOPPED) /* which the record shows once the stand-in has ended */
		status = CONTAINER_RUNNING;
	if (state_save_status(container->state, status, err) == 0)
		return 0;
	undo(container->core, &ignored);
	return bh_err_result(err);
}

int runc_container_pause(struct runc_container *container, struct bh_err *err)
{
	return change_status(container, container_pause, container_resume, err);
}

int runc_container_resume(struct runc_container *container, struct bh_err *err)
{
	return change_status(container, container_resume, container_pause, err);
}

static void await_standins(struct runc_container *container, int timeout_ms)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	bh_guard(&container->lock);

	while (container->served &&
	       bh_cond_wait(&container->changed, &container->lock, deadline_ms))
		continue;
}

void runc_container_drain(struct runc_container *container)
{
	await_standins(container, DRAIN_MS);
}

void runc_container_dismiss(struct runc_container *container)
{
	runc_process_dismiss_all(container);
	await_standins(container, BH_FOREVER);
}

int runc_container_delete(struct runc_container *container, struct bh_err *err)
{
	/* This comes before the lock, which a start that waits for the guest holds. */
	if (!mates_leave(container))
		sandbox_stop(container->sandbox);
	container_delete(container->core);
	runc_container_drain(container);
	runc_container_dismiss(container);
	process_end(container->init->process);

	bh_guard(&container->operation);
	return state_destroy(container->state, err);
}
