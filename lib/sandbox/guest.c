/* Two threads watch a guest: one waits for the VM to end, and one listens to the agent. */
#include <signal.h>
#include <stdio.h>
#include <sys/random.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/message.h"
#include "guest/client.h"
#include "sandbox/internal.h"
#include "sandbox/writeback.h"

#define ENTROPY_SIZE 64
#define LOG_TAIL_SIZE 1500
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

/* Ends a guest that is of no more use, for the reason in err. */
static void give_up(struct sandbox *sandbox, const struct bh_err *err)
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
	give_up(sandbox, err);
	guest_explain(sandbox, err);
}

static void note_oom(struct sandbox *sandbox, uint32_t number)
{
	bh_auto(container_releasep) struct container *container = container_find(sandbox, number);

	if (!container)
		return;
	audit_record(container_audit(container),
		     &(struct audit_event){ AUDIT_OOM, container_id(container) });
	if (!sandbox->config.oom)
		resources_report_oom(sandbox->resources);
	pthread_mutex_lock(&sandbox->lock);
	container->oom_kills++;
	pthread_cond_broadcast(&sandbox->changed);
	pthread_mutex_unlock(&sandbox->lock);
	if (sandbox->config.oom)
		sandbox->config.oom(sandbox->config.context, container);
}

/* The first container after number that has not stopped, or 0. */
static uint32_t next_live(struct sandbox *sandbox, uint32_t number)
{
	bh_guard(&sandbox->lock);
	uint32_t next = 0;

	for (const struct container *c = sandbox->containers; c; c = c->next)
		if (c->status != CONTAINER_STOPPED && c->number > number)
			next = next ? bh_min(next, c->number) : c->number;
	return next;
}

static void report_host_oom(struct sandbox *sandbox)
{
	for (uint32_t number = 0; (number = next_live(sandbox, number));)
		note_oom(sandbox, number);
	process_report_exit(sandbox, 0, 128 + SIGKILL, HOST_OOM_TEXT);
}

static void *watch_vm(void *argument)
{
	struct sandbox *sandbox = argument;
	struct bh_err why;
	bool expected, starved;

	vm_wait(sandbox->vm, &why);
	starved = resources_host_killed(sandbox->resources);
	agent_client_shutdown(sandbox->agent);

	pthread_mutex_lock(&sandbox->lock);
	note_failure(sandbox, starved ? HOST_OOM_TEXT : why.text);
	expected = sandbox->failure.code == ESRCH;
	sandbox->phase = GUEST_ENDED;
	pthread_cond_broadcast(&sandbox->changed);
	pthread_mutex_unlock(&sandbox->lock);

	if (expected)
		process_report_exit(sandbox, 0, 128 + SIGKILL, NULL);
	else if (starved)
		report_host_oom(sandbox);
	else
		process_report_exit(sandbox, 0, STANDIN_FAILURE_STATUS, sandbox->failure.text);
	return NULL;
}

static int set_up(struct sandbox *sandbox, struct bh_err *err)
{
	uint32_t timeout_s = sandbox->config.settings->file->boot_timeout_s;
	Agent__SetupRequest setup = AGENT__SETUP_REQUEST__INIT;
	uint8_t entropy[ENTROPY_SIZE];
	int result;

	if (getrandom(entropy, sizeof(entropy), 0) != sizeof(entropy))
		return bh_fail(err, errno, "get entropy for the guest");
	setup.entropy = (ProtobufCBinaryData){ .data = entropy, .len = sizeof(entropy) };
	setup.has_debug = setup.debug = bh_log_config.level >= BH_LOG_DEBUG;
	result = agent_setup(sandbox->agent, &setup, (int)timeout_s * 1000, err);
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

static int take_events(struct sandbox *sandbox, struct bh_err *err)
{
	bh_auto(bh_message_freep) Agent__Events *batch = NULL;

	if (agent_next_events(sandbox->agent, &batch, err) < 0)
		return bh_wrap(err, "listen to the guest's agent");
	for (size_t i = 0; i < batch->n_events; i++) {
		const Agent__Event *event = batch->events[i];

		streams_mark_event(sandbox, event);
		if (event->kind == AGENT__EVENT__KIND__OOM)
			note_oom(sandbox, event->process);
		else if (event->kind == AGENT__EVENT__KIND__EXIT && event->process != 0)
			write_back_report_exit(sandbox, event->process,
					       (int)bh_min(event->status, 255));
		else if (resources_relieve(sandbox->resources, sandbox->vm, sandbox->agent,
					   event->kind, err) < 0)
			return bh_err_result(err);
	}
	return 0;
}

static void declare_ready(struct sandbox *sandbox)
{
	bh_guard(&sandbox->lock);

	if (sandbox->phase == GUEST_BOOTING)
		sandbox->phase = GUEST_READY;
	pthread_cond_broadcast(&sandbox->changed);
}

static void *watch_agent(void *argument)
{
	struct sandbox *sandbox = argument;
	struct bh_err err;
	int result = set_up_or_boot(sandbox, &err);

	if (result == 0)
		declare_ready(sandbox);
	while (result == 0)
		result = take_events(sandbox, &err);
	give_up(sandbox, &err);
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
	bh_guard(&sandbox->lock);
	const struct process *process = process_find(sandbox, sandbox->first->number);

	if (sandbox->config.show_notices && process && process->followed)
		standin_send(process->link_fd, STANDIN_NOTICE, 0, text, NULL);
}

static int launch_vm(struct sandbox *sandbox, struct bh_err *err)
{
	const struct settings *settings = sandbox->config.settings;
	struct vm_config config = settings_vm_config(settings, sandbox->engine);

	config.adopt = resources_adopt;
	config.context = sandbox->resources;
	if (settings_check_files(settings, err) < 0)
		return bh_err_result(err);
	resources_size_vm(sandbox->resources, &config);
	if (vm_launch(&config, &sandbox->vm, err) < 0)
		return bh_err_result(err);
	vm_listen_for_notices(sandbox->vm, pass_on_notice, sandbox);
	return 0;
}

static int share_extras(struct sandbox *sandbox, struct bh_err *err)
{
	bh_auto(bh_freep) char *path = bh_format("%s/extras", sandbox->config.settings->image_dir);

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
	sandbox->phase = GUEST_BOOTING;
	if (start_thread(sandbox, watch_vm, err) < 0 || start_thread(sandbox, watch_agent, err) < 0)
		return bh_err_result(err);
	return share_extras(sandbox, err);
}

int guest_await_ready(struct sandbox *sandbox, struct bh_err *err)
{
	bh_guard(&sandbox->lock);

	while (sandbox->phase == GUEST_BOOTING)
		pthread_cond_wait(&sandbox->changed, &sandbox->lock);
	if (sandbox->phase == GUEST_READY)
		return 0;
	*err = sandbox->failure;
	return bh_err_result(err);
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

void guest_stop(struct sandbox *sandbox)
{
	bh_guard(&sandbox->stop_lock);

	pthread_mutex_lock(&sandbox->lock);
	sandbox->stopping = true;
	pthread_mutex_unlock(&sandbox->lock);
	if (sandbox->vm)
		vm_kill(sandbox->vm);
	while (sandbox->thread_count > 0)
		pthread_join(sandbox->threads[--sandbox->thread_count], NULL);
	network_disconnect(sandbox->network);
}
