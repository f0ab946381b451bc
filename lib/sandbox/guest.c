/* Two threads watch a guest: one waits for the VM to end, and one listens to the agent. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/message.h"
#include "guest/client.h"
#include "sandbox/internal.h"
#include "sandbox/kernel_limits.h"
#include "sandbox/writeback.h"

#define ENTROPY_SIZE 64
#define LOG_TAIL_SIZE 1500
#define OOM_NOTICES_MAX 10
#define HOST_OOM_TEXT "the host killed the VM for lack of memory"

/* How long a guest whose agent is gone gets to finish its last words. */
#define DYING_MS 5000

/* Keeps the first cause only. Needs the lock. */
static void note_failure(struct sandbox *sandbox, const char *cause)
{
	char tail[LOG_TAIL_SIZE] = "";

	if (sandbox->failure.code)
		return;
	if (sandbox->stopping) {
		bh_err_set(&sandbox->failure, ESRCH, false, "the sandbox has been stopped");
		sandbox->failure.reason = BH_REASON_STOPPED;
		return;
	}
	vm_log_tail(sandbox->vm, tail, sizeof(tail));
	bh_err_set(&sandbox->failure, EIO, false, "%s; %s%s", cause,
		   *tail ? "the end of the kernel's log:\n" : "the kernel's log is empty", tail);
	sandbox->failure.kind = BH_ERR_GUEST_FAILED;
}

static bool await_end(struct sandbox *sandbox, int timeout_ms)
{
	int64_t deadline_ms = bh_deadline_ms(timeout_ms);
	bh_guard(&sandbox->lock);

	while (sandbox->phase != GUEST_ENDED)
		if (!bh_cond_wait(&sandbox->changed, &sandbox->lock, deadline_ms))
			return false;
	return true;
}

void guest_give_up(struct sandbox *sandbox, const struct bh_err *err)
{
	/* A connection that was lost is more often the effect than the cause. */
	if (err->code == ENOTCONN && await_end(sandbox, DYING_MS))
		return;
	pthread_mutex_lock(&sandbox->lock);
	note_failure(sandbox, err->text);
	pthread_mutex_unlock(&sandbox->lock);
	vm_kill(sandbox->vm);
}

/* Replaces the error of a call that has lost the agent with how the guest ended. */
static void explain_loss(void *sandbox, struct bh_err *err)
{
	guest_give_up(sandbox, err);
	guest_explain(sandbox, err);
}

static void explain_oom(const struct container *container)
{
	const Oci__Resources *limits = container->spec->linux_->resources;
	int64_t limit = limits && limits->memory ? limits->memory->limit : 0;
	uint32_t cap_mib = container->sandbox->settings->file->default_memory_mib;
	bh_auto(bh_freep) char *which =
		limit > 0 ? bh_format("%" PRIu64 " MiB", (uint64_t)limit / BH_MIB)
		: cap_mib ? bh_format("the %u MiB of \"default_memory_mib\"", cap_mib)
			  : bh_strdup("half of the host's");
	bh_auto(bh_freep) char *text = bh_format(
		"out of memory: a process was killed at the sandbox's limit, which is %s: raise that with --memory",
		which);

	sandbox_notify(container->sandbox, text);
}

static void note_oom(struct container *container)
{
	struct sandbox *sandbox = container->sandbox;

	audit_record(sandbox_audit(sandbox), &(struct audit_event){ AUDIT_OOM, container->id });
	/* Only the first few, since a guest can report any number. */
	if (container->for_commands && container->oom_kills < OOM_NOTICES_MAX)
		explain_oom(container);
	if (sandbox->listener.oom)
		sandbox->listener.oom(sandbox->context, container);

	bh_guard(&sandbox->lock);
	container->oom_kills++;
	pthread_cond_broadcast(&sandbox->changed);
}

static void report_host_oom(struct sandbox *sandbox)
{
	struct container *container;

	for (uint32_t number = 0; (container = container_next(sandbox, number));) {
		number = container->number;
		if (container_status(container) != CONTAINER_STOPPED)
			note_oom(container);
		container_release(container);
	}
	process_report_all(sandbox, 128 + SIGKILL, HOST_OOM_TEXT);
}

static void *watch_vm(void *argument)
{
	struct sandbox *sandbox = argument;
	struct bh_err why;
	bool expected, starved;

	vm_wait(sandbox->vm, &why);
	enforcer_end_holding(sandbox->enforcer);
	starved = resources_host_killed(sandbox->resources);
	agent_client_shutdown(sandbox->agent);

	pthread_mutex_lock(&sandbox->lock);
	note_failure(sandbox, starved ? HOST_OOM_TEXT : why.text);
	expected = sandbox->failure.code == ESRCH;
	sandbox->phase = GUEST_ENDED;
	pthread_cond_broadcast(&sandbox->changed);
	pthread_mutex_unlock(&sandbox->lock);

	if (expected)
		process_report_all(sandbox, 128 + SIGKILL, NULL);
	else if (starved)
		report_host_oom(sandbox);
	else
		process_report_all(sandbox, PROCESS_FAILURE_STATUS, sandbox->failure.text);
	if (sandbox->listener.ended)
		sandbox->listener.ended(sandbox->context);
	return NULL;
}

static int set_up(struct sandbox *sandbox, struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__SetupRequest *setup =
		bh_message_new(&agent__setup_request__descriptor);
	uint32_t timeout_s = sandbox->settings->file->boot_timeout_s;
	int result;

	setup->entropy = (ProtobufCBinaryData){ ENTROPY_SIZE, bh_alloc(ENTROPY_SIZE, 1) };
	if (getrandom(setup->entropy.data, ENTROPY_SIZE, 0) != ENTROPY_SIZE)
		return bh_fail(err, errno, "get entropy for the guest");
	setup->has_savable = setup->savable = sandbox->saving.savable;
	setup->has_debug = setup->debug = bh_log_config.level >= BH_LOG_DEBUG;
	kernel_limits_add(setup);
	result = agent_setup(sandbox->agent, setup, (int)timeout_s * 1000, err);
	if (result == -ETIMEDOUT)
		return bh_refuse(err, ETIMEDOUT, "the guest did not boot within %u s", timeout_s);
	return result < 0 ? bh_wrap(err, "set up the guest") : 0;
}

/* If a clone of a template fails, a guest that boots takes its place. */
static int set_up_or_boot(struct sandbox *sandbox, struct bh_err *err)
{
	while (set_up(sandbox, err) < 0 || vm_confirm(sandbox->vm, err) < 0) {
		int fd = vm_fall_back(sandbox->vm, err) ?: vm_connect_agent(sandbox->vm, err);

		if (fd < 0)
			return fd;
		agent_client_reconnect(sandbox->agent, fd);
	}
	return 0;
}

/* An event that names nothing we know is ignored: its subject may just have been removed. */
static int handle_event(struct sandbox *sandbox, const Agent__Event *event, struct bh_err *err)
{
	bh_auto(process_releasep) struct process *process = process_find(sandbox, event->process);
	struct process_exit exit = { (int)bh_min(event->status, 255) };
	bh_guard(&sandbox->saving.events);

	sandbox->saving.last_event = event->sequence;
	switch (event->kind) {
	case AGENT__EVENT__KIND__EXIT:
		if (process && !process_is_init(process))
			exit.output = event->output;
		if (process)
			write_back_report_exit(process, exit);
		return 0;
	case AGENT__EVENT__KIND__OOM:
		if (process && process_is_init(process))
			note_oom(process->container);
		return 0;
	case AGENT__EVENT__KIND__STOP:
		if (process && event->output)
			process_report_stop(process, event->output);
		return 0;
	default:
		return resources_relieve(sandbox->resources, sandbox->vm, sandbox->agent,
					 event->kind, err);
	}
}

static int take_events(struct sandbox *sandbox, struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__Events *batch = NULL;

	if (agent_next_events(sandbox->agent, &batch, err) < 0)
		return bh_wrap(err, "listen to the guest agent");
	for (size_t i = 0; i < batch->n_events; i++)
		if (handle_event(sandbox, batch->events[i], err) < 0)
			return bh_err_result(err);
	return 0;
}

static void declare_ready(struct sandbox *sandbox)
{
	bh_guard(&sandbox->lock);

	if (sandbox->phase == GUEST_BOOTING)
		sandbox->phase = GUEST_READY;
	pthread_cond_broadcast(&sandbox->changed);
}

static void *watch_ready_agent(void *sandbox)
{
	struct bh_err err;

	declare_ready(sandbox);
	while (take_events(sandbox, &err) == 0)
		continue;
	guest_give_up(sandbox, &err);
	return NULL;
}

static void *watch_agent(void *sandbox)
{
	struct bh_err err;

	if (set_up_or_boot(sandbox, &err) == 0)
		return watch_ready_agent(sandbox);
	guest_give_up(sandbox, &err);
	return NULL;
}

static int start_thread(struct sandbox *sandbox, void *(*run)(void *), struct bh_err *err)
{
	if (bh_thread_start(&sandbox->threads[sandbox->thread_count], run, sandbox, err) < 0)
		return bh_err_result(err);
	sandbox->thread_count++;
	return 0;
}

static void pass_on_notice(void *context, const char *text)
{
	struct sandbox *sandbox = context;

	bh_warn("%s", text);
	if (sandbox->listener.notice)
		sandbox->listener.notice(sandbox->context, text);
}

/* From now on sandbox_cancel kills the VM. */
static void publish_vm(struct sandbox *sandbox, struct vm *vm)
{
	bh_guard(&sandbox->lock);

	sandbox->vm = vm;
	if (sandbox->stopping)
		vm_kill(vm);
}

static void declare_booting(struct sandbox *sandbox)
{
	bh_guard(&sandbox->lock);

	sandbox->phase = GUEST_BOOTING;
}

static int adopt(void *sandbox, pid_t pid, struct bh_err *err)
{
	return sandbox_adopt(sandbox, pid, err);
}

static bool is_stopping(void *context)
{
	struct sandbox *sandbox = context;
	bh_guard(&sandbox->lock);

	return sandbox->stopping;
}

static int launch_vm(struct sandbox *sandbox, struct bh_err *err)
{
	const struct settings *settings = sandbox->settings;
	struct vm_config config = settings_vm_config(settings, sandbox->engine);
	const struct vm_snapshot *snapshot = sandbox->saving.snapshot;
	struct vm *vm;

	config.adopt = adopt;
	config.is_cancelled = is_stopping;
	config.context = sandbox;
	config.savable = sandbox->saving.savable;
	config.has_disk = sandbox->disk.first_layers;
	if (settings_check_files(settings, err) < 0)
		return bh_err_result(err);
	resources_size_vm(sandbox->resources, &config);
	if ((snapshot ? vm_restore(&config, snapshot, &vm, err) : vm_launch(&config, &vm, err)) < 0)
		return bh_err_result(err);
	vm_listen_for_notices(vm, pass_on_notice, sandbox);
	publish_vm(sandbox, vm);
	return 0;
}

static int share_extras(struct sandbox *sandbox, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/extras", sandbox->settings->image_dir);

	return access(path, F_OK) < 0 ? 0 : share_read_only(sandbox->vm, path, "/extras", err);
}

int guest_launch(struct sandbox *sandbox, struct bh_err *err)
{
	int fd;

	if (launch_vm(sandbox, err) < 0)
		return bh_wrap(err, "start the VM");
	fd = vm_connect_agent(sandbox->vm, err);
	if (fd < 0)
		return bh_wrap(err, "connect to the guest");
	sandbox->agent =
		agent_client_new(fd, &(struct agent_client_config){ explain_loss, sandbox });
	declare_booting(sandbox);
	if (start_thread(sandbox, watch_vm, err) < 0 ||
	    (!sandbox->saving.asleep && start_thread(sandbox, watch_agent, err) < 0))
		return bh_err_result(err);
	return share_extras(sandbox, err);
}

int guest_listen(struct sandbox *sandbox, struct bh_err *err)
{
	return start_thread(sandbox, watch_ready_agent, err);
}

bool guest_has_ended(struct sandbox *sandbox)
{
	return await_end(sandbox, 0);
}

int guest_explain(struct sandbox *sandbox, struct bh_err *err)
{
	bool cut_off = !err->from_peer && (err->code == ENOTCONN || err->code == EPIPE);

	if (await_end(sandbox, cut_off ? 2 * DYING_MS : 0))
		*err = sandbox->failure;
	return bh_err_result(err);
}

void guest_join(struct sandbox *sandbox)
{
	while (sandbox->thread_count > 0)
		pthread_join(sandbox->threads[--sandbox->thread_count], NULL);
	if (sandbox->vm)
		vm_listen_for_notices(sandbox->vm, NULL, NULL);
}
