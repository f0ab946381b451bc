#include "runc/process.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/clock.h"
#include "guest/client.h"
#include "runc/container.h"

#define STANDIN_START_MS 60000
#define OUTPUTS_MAX 2

/* Needs the lock, as does the next. Each returns 0 or -errno. */
static int tell(const struct runc_process *process, enum standin_message_type type, uint32_t value,
		const char *text)
{
	return process->link_fd < 0 ? -EPIPE
				    : standin_send(process->link_fd, type, value, text, NULL);
}

/* The offsets are the guest's word, and can only make a stand-in wait or stop copying. */
static int send_mark(const struct runc_process *process, enum standin_mark mark,
		     const Agent__OutputOffsets *at)
{
	char text[64];

	snprintf(text, sizeof(text), "%" PRIu64 " %" PRIu64,
		 at->has_stdout_bytes ? at->stdout_bytes : STANDIN_NO_OFFSET,
		 at->has_stderr_bytes ? at->stderr_bytes : STANDIN_NO_OFFSET);
	return tell(process, STANDIN_MARK, mark, text);
}

static void on_exit_report(void *context, const struct process_exit *exit)
{
	struct runc_process *process = context;
	bh_guard(&process->container->lock);

	if (exit->output)
		send_mark(process, STANDIN_MARK_EXIT, exit->output);
	tell(process, STANDIN_EXIT, exit->status, process->followed ? exit->failure : NULL);
}

/* A stand-in that is hurried ends by itself, and the process counts as killed then. */
static bool on_kill(void *context)
{
	struct runc_process *process = context;
	bh_guard(&process->container->lock);

	return tell(process, STANDIN_HURRY, 0, NULL) == 0;
}

static int flush(void *context, const Agent__OutputOffsets *output, struct bh_err *err)
{
	struct runc_process *process = context;
	struct runc_container *container = process->container;
	bh_guard(&container->lock);

	if (send_mark(process, STANDIN_MARK_FLUSH, output) < 0)
		return container_refuse_gone(err);
	process->flush = RUNC_FLUSH_PENDING;
	while (process->link_fd >= 0 && process->flush == RUNC_FLUSH_PENDING)
		pthread_cond_wait(&container->changed, &container->lock);
	if (process->link_fd < 0)
		return container_refuse_gone(err);
	if (process->flush == RUNC_FLUSH_STALLED)
		return bh_refuse(err, EBUSY,
				 "the container has output that nobody is reading, and that would "
				 "be lost: read it, or use --leave-running");
	return 0;
}

/* An exec holds its container's init, and the container lasts as long as that. */
static void release(void *context)
{
	struct runc_process *process = context;
	struct runc_container *container = process->container;
	bool is_init = process->is_init;

	bh_closep(&process->link_fd);
	process->ops->free(process);
	if (is_init)
		runc_container_free(container);
	else
		process_release(container->init->process);
}

static const struct process_listener listener = {
	.exited = on_exit_report,
	.killed = on_kill,
	.flush = flush,
	.release = release,
};

static void free_plain(struct runc_process *process)
{
	free(process);
}

struct runc_process *runc_process_alloc(void)
{
	static const struct runc_process_ops ops = { .free = free_plain };
	struct runc_process *process = bh_new(struct runc_process);

	process->ops = &ops;
	return process;
}

struct runc_process *runc_process_of(const struct process *process)
{
	return process_context(process, &listener);
}

struct process_owner runc_process_init(struct runc_process *process,
				       struct runc_container *container)
{
	process->container = container;
	process->is_init = process == container->init;
	process->link_fd = -1;
	return (struct process_owner){ &listener, process };
}

int runc_process_new(struct runc_process *process, struct runc_container *container,
		     const char *name, struct bh_err *err)
{
	struct process_owner owner = runc_process_init(process, container);

	if (process_new(container->core, name, &owner, &process->process, err) < 0)
		return bh_err_result(err);
	process_hold(container->init->process);
	return 0;
}

void runc_process_take_link(struct runc_process *process, struct standin *standin)
{
	bh_guard(&process->container->lock);

	process->pid = standin->pid;
	process->joined_output = standin->joined_output;
	process->link_fd = bh_take_fd(&standin->link_fd);
}

int runc_process_attach(struct runc_process *process, struct process_stdio stdio,
			struct bh_err *err)
{
	struct runc_container *container = process->container;
	bh_auto(bh_fds_close) struct bh_fds streams = { 0 };
	struct bh_fds all = { .count = STANDIN_FD_STDIN };
	int result;

	stdio.joined_output = process->joined_output;
	if (container_adopt(container->core, process->pid, err) < 0 ||
	    process_open_streams(process->process, &stdio, &streams, err) < 0)
		return bh_err_result(err);
	all.fd[STANDIN_FD_MOUNTS] = container_mount_namespace_fd(container->core);
	all.fd[STANDIN_FD_NETWORK] = container_network_fd(container->core);
	for (size_t i = 0; i < streams.count; i++)
		all.fd[all.count++] = streams.fd[i];
	result = standin_send(process->link_fd, STANDIN_ATTACH,
			      stdio.joined_output ? STANDIN_JOINED_OUTPUT : 0, NULL, &all);
	return result < 0 ? bh_fail(err, -result, "reach the stand-in") : 0;
}

int runc_process_await_standin(const struct runc_process *process, struct bh_err *err)
{
	struct standin_message message;

	if (bh_wait_fd(process->link_fd, POLLIN, STANDIN_START_MS) < 0 ||
	    !standin_receive(process->link_fd, &message, NULL) || message.type != STANDIN_READY)
		return bh_refuse(err, ECHILD, "the stand-in did not start");
	if (message.value == 0)
		return 0;
	bh_defang(message.text);
	return bh_refuse(err, EIO, "start the stand-in: %s", message.text);
}

int runc_process_stage(struct runc_process *process, int mounts_fd, struct bh_err *err)
{
	struct container *core = process->container->core;
	const struct bh_fds fds = { 2,
				    { [STANDIN_FD_MOUNTS] = mounts_fd,
				      [STANDIN_FD_NETWORK] = container_network_fd(core) } };
	int result = standin_send(process->link_fd, STANDIN_STAGE, 0, NULL, &fds);

	if (result < 0)
		return bh_fail(err, -result, "reach the stand-in");
	return container_adopt_now(core, process->pid, err)
		       ?: runc_process_await_standin(process, err);
}

/* Gives a stream that a background job still has open, and its file, to the init's stand-in. */
static void hand_over(struct runc_process *process, struct bh_fds *fds)
{
	struct bh_fds *kept = &process->background_streams;
	const struct runc_process *heir = process->container->init;
	bh_guard(&process->container->lock);

	if (heir != process && heir->link_fd >= 0 && fds->count == 2 && kept->count < OUTPUTS_MAX &&
	    !process->background_cut &&
	    standin_send(heir->link_fd, STANDIN_ADOPT, 0, NULL, fds) == 0)
		kept->fd[kept->count++] = bh_take_fd(&fds->fd[0]);
}

/* Makes a background job's next write to those streams fail. Needs the lock. */
static void cut_background(struct runc_process *process)
{
	process->background_cut = true;
	for (size_t i = 0; i < process->background_streams.count; i++)
		shutdown(process->background_streams.fd[i], SHUT_RDWR);
}

static void note_flushed(struct runc_process *process, bool whole)
{
	bh_guard(&process->container->lock);

	process->flush = whole ? RUNC_FLUSH_DONE : RUNC_FLUSH_STALLED;
	pthread_cond_broadcast(&process->container->changed);
}

/* Returns false once the stand-in has ended. */
static bool serve_message(struct runc_process *process)
{
	bh_auto(bh_fds_close) struct bh_fds fds = { 0 };
	struct standin_message message;
	struct bh_err ignored; /* as for a signal to a process that is just exiting */

	if (!standin_receive(process->link_fd, &message, &fds))
		return false;
	if (message.type == STANDIN_SIGNAL && message.value < NSIG)
		process_signal(process->process, (int)message.value, AGENT_SIGNAL_BRIEF, &ignored);
	else if (message.type == STANDIN_RESIZE)
		process_resize(process->process, message.value >> 16, message.value & UINT16_MAX,
			       &ignored);
	else if (message.type == STANDIN_HAND_OVER)
		hand_over(process, &fds);
	else if (message.type == STANDIN_FLUSHED)
		note_flushed(process, message.value == 0);
	return true;
}

/* Ends the process, and tells a stand-in that is still there to end too. */
static void part(struct runc_process *process)
{
	process_end(process->process);

	bh_guard(&process->container->lock);
	tell(process, STANDIN_EXIT, 128 + SIGKILL, NULL); /* for output that is still unwritten */
	tell(process, STANDIN_HURRY, 0, NULL);
	bh_closep(&process->link_fd);
	pthread_cond_broadcast(&process->container->changed);
}

/* Makes the process's thread end. Needs the lock. */
static void dismiss(struct runc_process *process)
{
	if (process->link_fd >= 0)
		shutdown(process->link_fd, SHUT_RD);
	cut_background(process);
}

static void set_served(struct runc_process *process, bool served)
{
	struct runc_container *container = process->container;
	bh_guard(&container->lock);

	process->followed = true;
	process->served = served;
	if (served) {
		LL_PREPEND(container->served, process);
		if (container->dismissed)
			dismiss(process);
	} else {
		LL_DELETE(container->served, process);
		bh_fds_close(&process->background_streams);
	}
	pthread_cond_broadcast(&container->changed);
}

static void *serve_standin(void *argument)
{
	struct runc_process *process = argument;

	while (serve_message(process))
		continue;
	part(process);
	if (process->ops->ended)
		process->ops->ended(process);
	for (size_t i = 0; i < process->background_streams.count; i++)
		bh_wait_fd(process->background_streams.fd[i], POLLRDHUP, BH_FOREVER);
	if (!process->is_init && !process->ops->kept)
		process_remove(process->process);
	set_served(process, false);
	process_release(process->process);
	return NULL;
}

int runc_process_follow(struct runc_process *process, struct bh_err *err)
{
	set_served(process, true);
	process_hold(process->process);
	if (bh_thread_start(NULL, serve_standin, process, err) == 0)
		return 0;
	set_served(process, false);
	process_release(process->process);
	return bh_err_result(err);
}

int runc_process_exec(struct runc_process *process, const struct exec_config *config,
		      struct standin *standin, struct bh_err *err)
{
	const struct process_stdio stdio = { .terminal = config->spec->terminal };
	enum container_status status = container_status(process->container->core);

	/* The stand-in enters its jail while the guest starts the process. */
	runc_process_take_link(process, standin);
	if (container_check_exec(status, config->ignore_paused, err) == 0 &&
	    runc_process_attach(process, stdio, err) == 0 &&
	    process_exec(process->process, config, err) == 0 &&
	    runc_process_await_standin(process, err) == 0 && runc_process_follow(process, err) == 0)
		return 0;
	part(process);
	return bh_err_result(err);
}

pid_t runc_process_live_pid(struct process *process)
{
	struct runc_process *adapted = runc_process_of(process);

	if (!adapted || process_wait(process, 0, NULL))
		return 0;

	bh_guard(&adapted->container->lock);
	return adapted->pid;
}

void runc_process_notify(struct runc_process *process, const char *text)
{
	bh_guard(&process->container->lock);

	if (process->followed)
		tell(process, STANDIN_NOTICE, 0, text);
}

void runc_process_end_output(struct runc_process *process, int grace_ms)
{
	int64_t deadline_ms = bh_deadline_ms(grace_ms);
	struct runc_container *container = process->container;
	bh_guard(&container->lock);

	while (process->served && bh_cond_wait(&container->changed, &container->lock, deadline_ms))
		continue;
	cut_background(process);
}

void runc_process_dismiss_all(struct runc_container *container)
{
	bh_guard(&container->lock);
	struct runc_process *process;

	container->dismissed = true;
	LL_FOREACH(container->served, process)
		dismiss(process);
}
