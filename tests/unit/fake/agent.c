/* The fake guest's agent. Each call has a thread, so that a test can hold any one of them. */
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/message.h"
#include "fake/internal.h"
#include "protocol/clock.pb-c.h"
#include "protocol/cpus.pb-c.h"
#include "protocol/memory.pb-c.h"
#include "protocol/network.pb-c.h"
#include "protocol/volume.pb-c.h"
#include "protocol/writeback.pb-c.h"

static struct {
	bool started, killed;
	int fd; /* a copy of the server's end of the connection */
	struct bh_loop *loop;
	struct bh_watch hangup;
	struct ttrpc_server *server;
	pthread_t thread;
	Agent__Events *events;
	bool host_listens;
} agent;

Agent__Event *agent_fake_post(Agent__Event__Kind kind, uint32_t process, uint32_t status)
{
	Agent__Events *queue;
	Agent__Event *event = bh_message_new(&agent__event__descriptor);

	event->kind = kind;
	event->process = process;
	event->has_status = kind == AGENT__EVENT__KIND__EXIT;
	event->status = status;
	if (kind == AGENT__EVENT__KIND__STOP)
		event->output = bh_message_new(&agent__output_offsets__descriptor);
	queue = agent.events = agent.events ?: bh_message_new(&agent__events__descriptor);
	queue->events = bh_realloc(queue->events, queue->n_events + 1, sizeof(Agent__Event *));
	queue->events[queue->n_events++] = event;
	fake_announce();
	return event;
}

static int next_events(const void *request, void **reply, struct bh_err *err)
{
	agent.host_listens = true;
	fake_announce();
	while (!agent.events && !agent.killed)
		fake_wait();
	agent.host_listens = false;
	*reply = bh_take(&agent.events);
	return 0;
}

static struct fake_process *find_container(uint32_t number, struct bh_err *err)
{
	struct fake_process *first = fake_process_find(number);

	if (first && first->container == number && !first->deleted)
		return first;
	bh_err_set(err, ESRCH, false, "container does not exist");
	return NULL;
}

static struct fake_process *find_live_container(uint32_t number, struct bh_err *err)
{
	struct fake_process *first = find_container(number, err);

	if (!first || !first->exited)
		return first;
	(void)bh_refuse_because(err, BH_REASON_STOPPED, EBUSY, "the container has stopped");
	return NULL;
}

static int create(const void *message, void **reply, struct bh_err *err)
{
	const Agent__CreateRequest *request = message;

	fake_process_new(request->container, request->container, request->spec->process,
			 request->stdio);
	return 0;
}

static int start(const void *message, void **reply, struct bh_err *err)
{
	const Agent__ContainerRef *request = message;
	struct fake_process *first = find_live_container(request->container, err);

	if (!first)
		return bh_err_result(err);
	if (first->started) /* the host must never ask twice */
		abort();
	fake_process_start(first);
	return 0;
}

static int exec(const void *message, void **reply, struct bh_err *err)
{
	const Agent__ExecRequest *request = message;
	const struct fake_process *first;

	while ((first = find_live_container(request->container, err)) && first->paused)
		fake_wait();
	if (!first) {
		fake_streams_abandon(request->stdio);
		return bh_err_result(err);
	}
	fake_process_start(fake_process_new(request->container, request->process, request->spec,
					    request->stdio));
	return 0;
}

static int abandon(const void *request, void **reply, struct bh_err *err)
{
	fake_streams_abandon(request);
	return 0;
}

static int destroy(const void *message, void **reply, struct bh_err *err)
{
	const Agent__ContainerRef *request = message;
	struct fake_process *first = find_container(request->container, err);

	if (!first)
		return bh_err_result(err);
	fake_process_end(first, 128 + SIGKILL);
	first->deleted = true;
	return 0;
}

static bool is_fatal(uint32_t signal)
{
	return signal != 0 && signal != SIGCONT && signal != SIGSTOP && signal != SIGWINCH;
}

static int send_signal(const void *message, void **reply, struct bh_err *err)
{
	const Agent__SignalRequest *request = message;
	struct fake_process *process = fake_process_find(request->process);

	if (!process || process->deleted || (process->exited && !request->all))
		return bh_refuse(err, ESRCH, "no such process");
	if (is_fatal(request->signal))
		fake_process_end(process, 128 + (int)request->signal);
	return 0;
}

static int set_paused(const Agent__ContainerRef *request, bool paused, struct bh_err *err)
{
	struct fake_process *first =
		(paused ? find_live_container : find_container)(request->container, err);

	if (!first)
		return bh_err_result(err);
	first->paused = paused;
	fake_announce();
	return 0;
}

static int freeze(const void *request, void **reply, struct bh_err *err)
{
	return set_paused(request, true, err);
}

static int thaw(const void *request, void **reply, struct bh_err *err)
{
	return set_paused(request, false, err);
}

/* Answers with a message that has no field set, if the container exists. */
static int inspect(const void *message, void **reply, struct bh_err *err)
{
	const Agent__ContainerRef *request = message;

	return find_container(request->container, err) ? 0 : bh_err_result(err);
}

static int read_clock(const void *request, void **reply, struct bh_err *err)
{
	Clock__Reading *reading = *reply = bh_message_new(&clock__reading__descriptor);

	reading->raw_ns = bh_clock_ns(CLOCK_MONOTONIC_RAW);
	return 0;
}

static int lend(const void *request, void **reply, struct bh_err *err)
{
	Volume__LendReply *lent = *reply = bh_message_new(&volume__lend_reply__descriptor);

	lent->is_folder = true;
	return 0;
}

static int flush(const void *message, void **reply, struct bh_err *err)
{
	const Writeback__FlushRequest *request = message;
	struct fake_process *victim = fake_process_find(request->victim);

	if (victim)
		fake_process_end(victim, 128 + SIGKILL);
	return 0;
}

static int agree(const void *request, void **reply, struct bh_err *err)
{
	return 0;
}

/* The real agent claims a request's streams before anything can fail, and then closes them. */
static void drop_streams(const ProtobufCMessage *request)
{
	if (request->descriptor == &agent__create_request__descriptor)
		fake_streams_abandon(((const Agent__CreateRequest *)request)->stdio);
	if (request->descriptor == &agent__exec_request__descriptor)
		fake_streams_abandon(((const Agent__ExecRequest *)request)->stdio);
}

static int serve(const char *name, int (*act)(const void *, void **, struct bh_err *),
		 struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	struct fake_override override = { 0 };
	bh_auto(bh_message_freep) void *reply = NULL;
	int result;

	pthread_mutex_lock(&fake_lock);
	result = script_begin(name, request, &override, err);
	reply = override.reply;
	if (result < 0)
		drop_streams(request);
	else if (!override.lies && !agent.killed)
		result = act(request, &reply, err);
	script_end(name);
	pthread_mutex_unlock(&fake_lock);
	return result ?: ttrpc_reply(call, reply);
}

/* Every method of every service, with what it does. No two services share a method's name. */
/* clang-format off */
#define METHODS(X) \
	X(Setup, agree) X(NextEvents, next_events) \
	X(Create, create) X(Start, start) X(Exec, exec) X(Abandon, abandon) X(Delete, destroy) \
	X(Signal, send_signal) X(Resize, agree) X(Pause, freeze) X(Resume, thaw) \
	X(Update, agree) X(Stats, inspect) X(Processes, inspect) \
	X(Dump, agree) X(EndDump, agree) X(CancelDump, agree) \
	X(ReadClock, read_clock) X(SetClock, agree) X(Online, agree) X(Grant, agree) \
	X(Configure, agree) X(AddSocket, agree) X(RemoveSocket, agree) \
	X(Lend, lend) X(Reclaim, agree) X(Flush, flush)
/* clang-format on */

#define DEFINE_HANDLER(name, act)                                                                  \
	static int handle_##name(struct ttrpc_call *call, const void *request, struct bh_err *err) \
	{                                                                                          \
		return serve(#name, act, call, request, err);                                      \
	}
#define LIST_HANDLER(name, act) { #name, handle_##name },

METHODS(DEFINE_HANDLER)

static const struct ttrpc_method methods[] = { METHODS(LIST_HANDLER){ 0 } };

static const struct ttrpc_service services[] = {
	{ &agent__agent__descriptor, .methods = methods, .threaded = true },
	{ &clock__clock__descriptor, .methods = methods, .threaded = true },
	{ &cpus__cpus__descriptor, .methods = methods, .threaded = true },
	{ &memory__memory__descriptor, .methods = methods, .threaded = true },
	{ &net__network__descriptor, .methods = methods, .threaded = true },
	{ &volume__volumes__descriptor, .methods = methods, .threaded = true },
	{ &writeback__write_back__descriptor, .methods = methods, .threaded = true },
};

static void quit(struct bh_watch *watch, uint32_t events)
{
	bh_loop_quit(agent.loop);
}

static void *run(void *unused)
{
	bh_loop_run(agent.loop);
	return NULL;
}

int agent_fake_start(void)
{
	struct bh_err err;
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 ||
	    bh_loop_new(&agent.loop, &err) < 0)
		abort();
	agent.fd = fcntl(pair[1], F_DUPFD_CLOEXEC, 0);
	agent.hangup = (struct bh_watch){ agent.fd, quit };
	agent.server = ttrpc_server_new(agent.loop);
	for (size_t i = 0; i < bh_countof(services); i++)
		ttrpc_server_register(agent.server, &services[i], NULL);
	if (bh_loop_add(agent.loop, &agent.hangup, EPOLLRDHUP, &err) < 0 ||
	    ttrpc_server_serve(agent.server, pair[1], &err) < 0 ||
	    bh_thread_start(&agent.thread, run, NULL, &err) < 0)
		abort();
	agent.started = true;
	agent.killed = false;
	return pair[0];
}

void agent_fake_kill(void)
{
	if (agent.started)
		shutdown(agent.fd, SHUT_RDWR);
	agent.killed = true;
	fake_processes_cut();
	fake_announce();
}

void agent_fake_join(void)
{
	if (!agent.started)
		return;
	pthread_join(agent.thread, NULL);
	ttrpc_server_drain(agent.server);
	fake_processes_free();

	bh_guard(&fake_lock);
	ttrpc_server_free(agent.server);
	bh_loop_close(agent.loop, &agent.hangup);
	bh_loop_free(agent.loop);
	bh_message_free(bh_take(&agent.events));
	agent.started = false;
}

void fake_post(Agent__Event__Kind kind, uint32_t process, uint32_t status)
{
	bh_guard(&fake_lock);

	agent_fake_post(kind, process, status);
}

void fake_await_events_taken(void)
{
	bh_guard(&fake_lock);

	while (agent.events || !agent.host_listens)
		fake_wait_for("the host to take the events");
}

void fake_disconnect(void)
{
	bh_guard(&fake_lock);

	shutdown(agent.fd, SHUT_RDWR);
}

void fake_send_bytes(const void *data, size_t size)
{
	bh_guard(&fake_lock);

	bh_send(agent.fd, data, size, NULL, 0);
}
