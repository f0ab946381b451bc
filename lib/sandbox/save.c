/* Saving a running sandbox. */
#include <fcntl.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/message.h"
#include "resources/saved.h"
#include "resources/vcpus.h"
#include "sandbox/disk.h"
#include "sandbox/internal.h"
#include "sandbox/kept_modules.h"

#define PAUSED_TEXT "the sandbox was paused: bulkhead sandbox attach returns to the command"

/* Needs the lock. */
static int check_settled(const struct sandbox *sandbox, struct bh_err *err)
{
	const struct container *container;

	DL_FOREACH(sandbox->containers, container) {
		if (container->status != CONTAINER_RUNNING && container->status != CONTAINER_PAUSED)
			return bh_refuse(err, EBUSY, "its container %s is %s", container->id,
					 container_status_name(container->status));
		if (container->execs_in_flight > 0)
			return bh_refuse(err, EAGAIN, "a command in it is still being started");
	}
	return 0;
}

/* Makes new execs wait, and waits for those that are being started. */
static int begin_saving(struct sandbox *sandbox, struct bh_err *err)
{
	int64_t deadline_ms = bh_deadline_ms(AGENT_TIMEOUT_MS);
	bh_guard(&sandbox->lock);
	int result;

	if (sandbox->saving.busy)
		return bh_refuse(err, EBUSY, "the sandbox is already being saved");
	sandbox->saving.busy = true;
	while ((result = check_settled(sandbox, err)) == -EAGAIN &&
	       bh_cond_wait(&sandbox->changed, &sandbox->lock, deadline_ms))
		continue;
	sandbox->saving.busy = result == 0;
	pthread_cond_broadcast(&sandbox->changed);
	return result;
}

static void end_saving(struct sandbox *sandbox)
{
	bh_guard(&sandbox->lock);

	sandbox->saving.busy = false;
	pthread_cond_broadcast(&sandbox->changed);
}

/* Needs the lock, as does the next. */
static Saved__Process *describe_process(const struct process *process, bool pausing)
{
	Saved__Process *saved = bh_message_new(&saved__process__descriptor);

	saved->number = process->number;
	saved->stdin_port = process->stdio.stdin_port;
	saved->has_stderr = process->stdio.has_stderr_port;
	saved->terminal = process->terminal;
	saved->has_owns_group = saved->owns_group = process->owns_group;
	saved->has_output_gap = saved->output_gap =
		process->output_gap || (pausing && streams_have_unread_output(process));
	saved->has_status = process->exited;
	saved->status = process->status;
	saved->has_timeout_ms = process->deadline_ms > 0 && !process->exited;
	saved->timeout_ms = bh_max(process->deadline_ms - bh_now_ms(), 1);
	return saved;
}

/* The streams of an exec that is left out are closed at a restore, which ends a copy of files. */
static Saved__Container *describe_container(const struct container *container, bool pausing)
{
	Saved__Container *saved = bh_message_new(&saved__container__descriptor);
	const struct sandbox *sandbox = container->sandbox;
	const struct process *process;

	saved->id = bh_strdup(container->id);
	saved->spec = bh_message_copy(container->spec);
	saved->builtin_init = container->builtin_init;
	saved->paused = container->status == CONTAINER_PAUSED;
	saved->main =
		container == sandbox->containers && bh_streq(container->spec->linux_->cgroups_path,
							     sandbox->spec->linux_->cgroups_path);
	DL_FOREACH(sandbox->processes, process) {
		if (process->container != container)
			continue;
		if (process_is_init(process)) {
			saved->init = describe_process(process, pausing);
		} else if (process->in_guest && !process->ended && !process->builtin &&
			   (process->detached || !process->exited)) {
			saved->execs = bh_realloc(saved->execs, saved->n_execs + 1, sizeof(void *));
			saved->execs[saved->n_execs++] = describe_process(process, pausing);
		}
	}
	return saved;
}

static Saved__Size *describe_size(struct resources *resources)
{
	Saved__Size *saved = bh_message_new(&saved__size__descriptor);
	struct resources_size size;

	resources_describe(resources, &size);
	saved->boot_vcpus = size.boot_vcpus;
	saved->vcpus_max = size.vcpus_max;
	saved->vcpus = vcpus_format(&size.vcpus);
	saved->boot_bytes = size.memory.boot_bytes;
	saved->max_bytes = size.memory.max_bytes;
	saved->ram_bytes = size.memory.ram_bytes;
	saved->grant_serial = size.memory.grant_serial;
	saved->may_ask = size.memory.may_ask;
	saved->limits = size.limits;
	return saved;
}

static int describe_sandbox(struct sandbox *sandbox, bool pausing, struct bh_buf *out,
			    struct bh_err *err)
{
	bh_auto(bh_message_freep) Saved__Size *size = describe_size(sandbox->resources);
	Saved__Sandbox saved = SAVED__SANDBOX__INIT;
	const struct container *container;
	bh_guard(&sandbox->lock);

	if (check_settled(sandbox, err) < 0)
		return bh_err_result(err);
	DL_FOREACH(sandbox->containers, container) {
		saved.containers =
			bh_realloc(saved.containers, saved.n_containers + 1, sizeof(void *));
		saved.containers[saved.n_containers++] = describe_container(container, pausing);
	}
	saved.last_number = sandbox->last_number;
	saved.last_event = sandbox->saving.last_event;
	saved.size = size;
	gate_key_save(&sandbox->saving.key, &saved);
	saved.has_trusts_gate = saved.trusts_gate =
		policy_has_tenant(enforcer_policy(sandbox->enforcer));
	saved.modules = sandbox->saving.modules;
	bh_message_pack(&saved, out);
	while (saved.n_containers > 0)
		bh_message_free(saved.containers[--saved.n_containers]);
	free(saved.containers);
	return 0;
}

/* From now on every call fails with this reason, and so nothing asks the guest to stop its disk. */
static void end_paused(struct sandbox *sandbox)
{
	bh_guard(&sandbox->lock);

	if (!sandbox->failure.code)
		bh_refuse_because(&sandbox->failure, BH_REASON_PAUSED, EBUSY, PAUSED_TEXT);
	vm_kill(sandbox->vm);
}

struct capture {
	struct sandbox *sandbox;
	const struct save_config *config;
	int dir_fd;
	const char *modules_file; /* or NULL */
	struct vm_snapshot_files *files;
	bool committed;
};

/* The machine file goes before the guest runs, whatever the commit did before it failed. */
static int commit(struct capture *capture, struct bh_err *err)
{
	const struct save_config *config = capture->config;

	capture->committed = config->commit(config->context, capture->files, err) == 0;
	if (capture->committed)
		return 0;
	unlinkat(capture->dir_fd, capture->files->names[0], 0);
	fsync(capture->dir_fd);
	return bh_err_result(err);
}

static int save_paused(struct capture *capture, const struct bh_buf *owner, struct bh_err *err)
{
	struct vm_snapshot_files *files = capture->files;
	struct sandbox *sandbox = capture->sandbox;

	if (sandbox_set_disk(sandbox, capture->config->disk, err) < 0 ||
	    vm_snapshot_save(sandbox->vm, capture->dir_fd, owner, files, err) < 0)
		return bh_err_result(err);
	if (capture->modules_file)
		bh_strings_add(&files->names, &files->count, capture->modules_file);
	return capture->config->commit ? commit(capture, err) : 0;
}

/* QEMU stops the guest's clock with the guest. */
static int resume(struct sandbox *sandbox, struct bh_err *err)
{
	if (vm_resume(sandbox->vm, err) < 0) {
		guest_give_up(sandbox, err);
		return bh_err_result(err);
	}
	if (sandbox->engine != VM_ENGINE_KVM)
		clock_sync_start_over(sandbox->clock);
	return 0;
}

static int save_held(struct capture *capture, struct bh_err *err)
{
	bh_auto(bh_buf_free) struct bh_buf owner = { 0 };
	struct sandbox *sandbox = capture->sandbox;
	int result;

	if (describe_sandbox(sandbox, capture->config->commit != NULL, &owner, err) < 0)
		return bh_err_result(err);
	result = vm_pause(sandbox->vm, err) ?: save_paused(capture, &owner, err);
	if (!capture->committed)
		return resume(sandbox, err) ?: result;
	end_paused(sandbox);
	return 0;
}

static int hold_and_save(struct capture *capture, struct bh_err *err)
{
	struct sandbox *sandbox = capture->sandbox;
	int result = agent_hold(sandbox->agent, err) ?: save_held(capture, err);
	struct bh_err failure;

	if (capture->committed || agent_release(sandbox->agent, &failure) == 0)
		return result;
	if (result == 0)
		*err = failure;
	return bh_err_result(err);
}

/* No event is half handled meanwhile, so the saved state matches the saved cursor. */
static int save_between_events(struct capture *capture, struct bh_err *err)
{
	pthread_mutex_t *events = &capture->sandbox->saving.events;
	struct timespec limit;
	int result;

	clock_gettime(CLOCK_MONOTONIC, &limit);
	limit.tv_sec += AGENT_TIMEOUT_MS / 1000;
	if (pthread_mutex_clocklock(events, CLOCK_MONOTONIC, &limit) != 0)
		return bh_refuse(err, EBUSY, "the guest does not answer");
	result = hold_and_save(capture, err);
	pthread_mutex_unlock(events);
	return result;
}

int sandbox_save_disk(struct sandbox *sandbox, const Sandbox__V1__Disk *disk, struct bh_err *err)
{
	if (sandbox_await_ready(sandbox, err) < 0 || agent_sync(sandbox->agent, err) < 0)
		return bh_err_result(err);
	return sandbox_set_disk(sandbox, disk, err);
}

bool sandbox_retains(const struct sandbox *sandbox, const char *file)
{
	const Saved__Modules *modules = sandbox->saving.modules;

	return (modules && bh_streq(file, modules->file)) || vm_snapshot_retains(sandbox->vm, file);
}

int sandbox_save(struct sandbox *sandbox, const struct save_config *config,
		 struct vm_snapshot_files *out, struct bh_err *err)
{
	bh_auto(bh_closep) int dir_fd =
		open(config->disk->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct capture capture = { sandbox, config, dir_fd, .files = out };
	int result;

	if (dir_fd < 0)
		return bh_fail(err, errno, "open %s", config->disk->folder);
	if (!sandbox->saving.savable)
		return bh_refuse(err, ENOTSUP,
				 "the sandbox was not started as one that can be saved");
	if (sandbox_await_ready(sandbox, err) < 0 ||
	    kept_modules_store(sandbox->saving.modules, sandbox->settings, dir_fd,
			       &capture.modules_file, err) < 0 ||
	    begin_saving(sandbox, err) < 0)
		return bh_err_result(err);
	result = save_between_events(&capture, err);
	end_saving(sandbox);
	return result;
}
