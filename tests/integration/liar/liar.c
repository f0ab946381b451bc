/*
 * An agent that cannot be trusted, for tests of the host's defences. It is the real agent, linked
 * with --wrap so that its handlers can be replaced. A container's host name chooses the lie. Most
 * lies begin when the container is sent SIGUSR1, so that a test can first see it run. The
 * files /lying and /lied in the container's root tell the test how far a lie has come.
 */
#include <signal.h>
#include <sys/socket.h>

#include <fcntl.h>
#include <linux/vm_sockets.h>

#include "agent/agent.h"
#include "base/alloc.h"
#include "base/log.h"
#include "protocol/agent.pb-c.h"
#include "ttrpc/ttrpc.h"

/* Would retitle a terminal, clear it, and forge a line of a log. */
#define ESCAPES "\033]0;title\a\033[2J\r\n{\"level\":\"error\",\"msg\":\"forged\"}\xff"
#define MANY 20000
/* A host that kept this much of a flood would be over the tests' bounds. The flood goes on. */
#define ENOUGH_REPLY_BYTES (80 * BH_MIB)
#define ENOUGH_CONSOLE_BYTES (128 * BH_KIB)
#define ENOUGH_EVENT_BATCHES 50
#define METHODS_MAX 64
#define SERVICES_MAX 8

static struct ttrpc_method honest_methods[METHODS_MAX];
static const char *lie;
static const char *root_share_path;
static uint32_t container;
static bool lying;
static struct ttrpc_call *events_call;

static int be_honest(const char *name, struct ttrpc_call *call, const void *request,
		     struct bh_err *err)
{
	const struct ttrpc_method *method = honest_methods;

	while (!bh_streq(method->name, name))
		method++;
	return method->handle(call, request, err);
}

static int rpc_socket(void)
{
	for (int fd = 0;; fd++) {
		struct sockaddr_vm address = { 0 };
		socklen_t size = sizeof(address);

		if (getpeername(fd, (struct sockaddr *)&address, &size) == 0 &&
		    getsockname(fd, (struct sockaddr *)&address, &size) == 0 &&
		    address.svm_family == AF_VSOCK && address.svm_port == AGENT__PORT__PORT_RPC)
			return fd;
	}
}

static void mark(const char *name)
{
	bh_auto(bh_freep) char *path = bh_format(AGENT_SHARE "%s/%s", root_share_path, name);

	close(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
}

/* Writes the bytes again and again, until that fails. */
static void flood(int fd, const void *bytes, size_t size, size_t enough)
{
	for (size_t count = 0; bh_write_all(fd, bytes, size) == 0; count++)
		if (count == enough / size)
			mark("lied");
}

static void stall(void)
{
	for (;;)
		pause();
}

static void send_unasked_replies(void)
{
	static const uint8_t frame[10 + 0x10000] = { 0, 1, 0, 0, 0x7f, 0, 0, 1, 2, 0 };

	flood(rpc_socket(), frame, sizeof(frame), ENOUGH_REPLY_BYTES);
	stall();
}

static void flood_console(void)
{
	int fd = open("/dev/console", O_WRONLY | O_CLOEXEC);

	flood(fd, ESCAPES, strlen(ESCAPES), ENOUGH_CONSOLE_BYTES);
}

/* The host here is the sandbox's own vsock device. */
static void flood_connections(void)
{
	uint32_t attempts = 0;

	for (uint32_t i = 0; i < MANY; i++) {
		struct sockaddr_vm host = { .svm_family = AF_VSOCK,
					    .svm_cid = VMADDR_CID_HOST,
					    .svm_port = 1024 + i % 64 };
		int fd = socket(AF_VSOCK, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

		attempts += connect(fd, (struct sockaddr *)&host, sizeof(host)) == 0 ||
			    errno == EINPROGRESS;
	}
	if (attempts == MANY)
		mark("lied");
	stall();
}

static int send_events(struct ttrpc_call *call, Agent__Event *event, size_t count)
{
	bh_auto(bh_freep) Agent__Event **list = bh_alloc(count, sizeof(*list));
	Agent__Events events = AGENT__EVENTS__INIT;

	for (size_t i = 0; i < count; i++)
		list[i] = event;
	events.events = list;
	events.n_events = count;
	return ttrpc_reply(call, &events);
}

static int send_ooms(struct ttrpc_call *call)
{
	static unsigned batches;
	Agent__Event event = AGENT__EVENT__INIT;

	if (batches++ == ENOUGH_EVENT_BATCHES)
		mark("lied");
	event.kind = AGENT__EVENT__KIND__OOM;
	event.process = container;
	return send_events(call, &event, MANY);
}

static void flood_events(void)
{
	send_ooms(events_call);
}

static const struct {
	const char *name;
	void (*begin)(void);
} lies[] = {
	{ "flood-connections", flood_connections },
	{ "flood-console", flood_console },
	{ "flood-events", flood_events },
	{ "flood-replies", send_unasked_replies },
};

static void stall_if_named(const char *name)
{
	if (!bh_streq(lie, name))
		return;
	bh_error("stalling");
	stall();
}

static int handle_create(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__CreateRequest *request = message;

	lie = bh_strdup(request->spec->hostname);
	root_share_path = bh_strdup(request->root_share_path);
	container = request->container;
	stall_if_named("stall-create");
	if (bh_streq(lie, "escapes-create"))
		return bh_refuse(err, EIO, "%s", ESCAPES);
	return be_honest("Create", call, request, err);
}

static int handle_start(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	stall_if_named("stall-start");
	return be_honest("Start", call, request, err);
}

static int handle_exec(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	stall_if_named("stall-exec");
	return be_honest("Exec", call, request, err);
}

static int handle_signal(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Agent__SignalRequest *request = message;

	if (lying)
		return 0;
	if (request->signal != SIGUSR1)
		return be_honest("Signal", call, request, err);
	lying = true;
	mark("lying");
	ttrpc_reply(call, NULL);
	for (size_t i = 0; i < bh_countof(lies); i++) {
		if (bh_streq(lie, lies[i].name))
			lies[i].begin();
	}
	return TTRPC_LATER;
}

/* Passes no real event on. */
static int handle_next_events(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	events_call = call;
	return lying ? send_ooms(call) : TTRPC_LATER;
}

static int handle_processes(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	Agent__ProcessInfo process = AGENT__PROCESS_INFO__INIT;
	Agent__ProcessList list = AGENT__PROCESS_LIST__INIT;

	process.pid = 1;
	process.uid = UINT32_MAX;
	process.cpu_ms = UINT64_MAX;
	process.command = ESCAPES;
	list.processes = (Agent__ProcessInfo *[]){ &process, &process };
	list.n_processes = 2;
	return ttrpc_reply(call, &list);
}

static int handle_stats(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	Agent__ContainerStats stats = AGENT__CONTAINER_STATS__INIT;
	Agent__InterfaceStats interface = AGENT__INTERFACE_STATS__INIT;
	Agent__Counter counter = AGENT__COUNTER__INIT;

	counter.name = "memory.stat/" ESCAPES;
	counter.value = UINT64_MAX;
	interface.name = ESCAPES;
	stats.counters = (Agent__Counter *[]){ &counter, &counter };
	stats.n_counters = 2;
	stats.interfaces = (Agent__InterfaceStats *[]){ &interface };
	stats.n_interfaces = 1;
	return ttrpc_reply(call, &stats);
}

static int handle_configure(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	if (bh_streq(lie, "escapes-network"))
		return bh_refuse(err, EIO, "%s", ESCAPES);
	return be_honest("Configure", call, request, err);
}

static const struct ttrpc_method replacements[] = {
	{ "Create", handle_create },	   { "NextEvents", handle_next_events },
	{ "Processes", handle_processes }, { "Signal", handle_signal },
	{ "Stats", handle_stats },	   { "Configure", handle_configure },
	{ "Start", handle_start },	   { "Exec", handle_exec },
};

typedef void register_fn(struct ttrpc_server *server, const struct ttrpc_service *service,
			 void *context);
register_fn __real_ttrpc_server_register, __wrap_ttrpc_server_register;

void __wrap_ttrpc_server_register(struct ttrpc_server *server, const struct ttrpc_service *service,
				  void *context)
{
	static struct ttrpc_method methods[METHODS_MAX + SERVICES_MAX], *next = methods;
	static struct ttrpc_service services[SERVICES_MAX], *corrupted = services;
	static struct ttrpc_method *honest = honest_methods;

	*corrupted = *service;
	corrupted->methods = next;
	for (const struct ttrpc_method *method = service->methods; method->name; method++, next++) {
		*next = *honest++ = *method;
		for (size_t i = 0; i < bh_countof(replacements); i++) {
			if (bh_streq(method->name, replacements[i].name))
				*next = replacements[i];
		}
	}
	next++; /* past the empty one that ends them */
	__real_ttrpc_server_register(server, corrupted++, context);
}
