#include "shim/fixture.h"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "address.h"

#define EVENTS_SOCKET "/run/events.sock"
#define EVENTS_MAX 1024

#define MEMBER_JSON                                                        \
	"'annotations': {'io.kubernetes.cri.container-type': 'container'," \
	"                'io.kubernetes.cri.sandbox-id': '" POD "'}"

static const struct invocation invocation = { POD,	     "tests", "/", "/run/containerd",
					      EVENTS_SOCKET, "" };

struct bh_err err;
struct shim shim = {
	.invocation = &invocation,
	.address = "unix://" SHIM_SOCKET,
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.changed = PTHREAD_COND_INITIALIZER,
};

static struct bh_loop *loop;
static struct ttrpc_server *volatile servers[2]; /* where LeakSanitizer finds them */
static struct ttrpc_client *client;
static struct call *calls;

static struct {
	pthread_mutex_t lock;
	Task__Envelope *envelopes[EVENTS_MAX];
	size_t count;
	unsigned refusals;
} sink = { PTHREAD_MUTEX_INITIALIZER };

static int handle_forward(struct ttrpc_call *call, const void *message, struct bh_err *e)
{
	const Task__ForwardRequest *request = message;
	bh_guard(&sink.lock);

	if (sink.refusals > 0) {
		sink.refusals--;
		return bh_refuse(e, ENOTCONN, "restarting");
	}
	if (sink.count == EVENTS_MAX)
		abort();
	sink.envelopes[sink.count++] = bh_message_copy(request->envelope);
	return 0;
}

static struct ttrpc_server *serve_at(const char *path, const struct ttrpc_service *service)
{
	struct ttrpc_server *server = ttrpc_server_new(loop);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { AF_UNIX };

	memcpy(address.sun_path, path, strlen(path));
	assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	assert_int_equal(listen(fd, SOMAXCONN), 0);
	ttrpc_server_register(server, service, &shim);
	assert_works(ttrpc_server_listen(server, fd, &err));
	return server;
}

static void *run_loop(void *unused)
{
	bh_loop_run(loop);
	return NULL;
}

static void forget_events(void)
{
	publisher_flush(shim.publisher, PATIENCE_MS);
	bh_guard(&sink.lock);

	while (sink.count > 0)
		bh_message_free(sink.envelopes[--sink.count]);
}

/* The shim lasts as long as the process, as the real one does. */
int set_up_shim(void **unused)
{
	static const struct ttrpc_method forward[] = { { "Forward", handle_forward }, { 0 } };
	static const struct ttrpc_service events = { &task__events__descriptor,
						     "containerd.services.events.ttrpc.v1.Events",
						     forward };
	static const struct ttrpc_service tasks = { &task__task__descriptor, TASK_SERVICE_V2,
						    service_methods, true, service_word_error };
	Task__TaskOOM greeting = TASK__TASK_OOM__INIT;

	assert_non_null(getenv("SCRATCH")); /* so that /run is hack/isolate's */
	shim.wake_fd = eventfd(0, EFD_CLOEXEC);
	assert_works(bh_loop_new(&loop, &err));
	servers[0] = serve_at(EVENTS_SOCKET, &events);
	servers[1] = serve_at(SHIM_SOCKET, &tasks);
	assert_works(bh_thread_start(NULL, run_loop, NULL, &err));
	assert_works(publisher_new(&invocation, &shim.publisher, &err));

	/* Both connections are made before any test counts descriptors. */
	client = ttrpc_client_new(address_connect(SHIM_SOCKET, &err));
	assert_int_equal(make(&(struct call){ "State" }, &err), -ESRCH);
	publisher_send(shim.publisher, "/tasks/oom", &greeting);
	forget_events();
	return 0;
}

int set_up(void **unused)
{
	host_begin();
	return 0;
}

/* Returns the id of the newest task, or NULL. */
static char *last_task(void)
{
	bh_guard(&shim.lock);

	return shim.tasks ? host_format("%s", shim.tasks->prev->id) : NULL;
}

int tear_down(void **unused)
{
	fake_reset();
	for (const char *id; (id = last_task());) {
		bh_auto(proc_releasep) struct proc *init = NULL;

		if (task_delete(&shim, id, true, &init, &err) < 0)
			assert_int_equal(err.code, ESRCH);
	}
	job_forget_all();
	while (calls) {
		struct call *call = calls;

		calls = call->next;
		bh_message_free(call->request);
		bh_message_free(call->reply);
		free(call);
	}
	forget_events();
	host_end();
	return 0;
}

void start_over(void)
{
	tear_down(NULL);
	set_up(NULL);
}

struct call *prepare(const char *method, const char *format, ...)
{
	const ProtobufCMethodDescriptor *descriptor =
		protobuf_c_service_descriptor_get_method_by_name(&task__task__descriptor, method);
	struct call *call = bh_new(struct call);
	bh_auto(bh_freep) char *json = NULL;
	va_list args;

	va_start(args, format);
	json = bh_vformat(format, args);
	va_end(args);
	*call = (struct call){ method, decode(json, descriptor->input), NULL, calls };
	return calls = call;
}

static const char *after_comma(const char *members)
{
	return members ? host_format(", %s", members) : "";
}

struct call *prepare_create(const char *id, const char *script, const char *more,
			    const char *fields)
{
	char *bundle = host_bundle(
		id, script,
		bh_streq(id, POD) ? more : host_format(MEMBER_JSON ", %s", host_joining(more)));

	return prepare("Create", "{'id': '%s', 'bundle': '%s', 'output': 'file://%s.out'%s}", id,
		       bundle, bundle, after_comma(fields));
}

struct call *prepare_exec(const char *id, const char *exec_id, const char *script,
			  const char *fields)
{
	struct call *call = prepare(
		"Exec", "{'id': '%s', 'execId': '%s', 'output': 'file://%s.out', 'spec': {}%s}", id,
		exec_id, host_path(exec_id), after_comma(fields));
	char *json = bh_strdup(host_process_json(script));

	((Task__ExecRequest *)call->request)->spec->value =
		(ProtobufCBinaryData){ strlen(json), (uint8_t *)json };
	return call;
}

/* A request that lacks the field execId ignores it. */
struct call *prepare_on(const char *method, const char *process)
{
	const char *slash = strchrnul(process, '/');

	return prepare(method, "{'id': '%.*s', 'execId': '%s'}", (int)(slash - process), process,
		       *slash ? slash + 1 : "");
}

int make(void *argument, struct bh_err *e)
{
	ProtobufCServiceDescriptor service = task__task__descriptor;
	struct call *call = argument;

	service.name = TASK_SERVICE_V2;
	return ttrpc_call(client, &(struct ttrpc_request){ &service, call->method, call->request },
			  &call->reply, e);
}

int try_ask(const char *method, const char *process)
{
	return make(prepare_on(method, process), &err);
}

void *ask(const char *method, const char *process)
{
	assert_works(try_ask(method, process));
	return calls->reply;
}

int send_signal(const char *process, int signal)
{
	struct call *call = prepare_on("Kill", process);

	((Task__KillRequest *)call->request)->signal = signal;
	return make(call, &err);
}

void create(const char *id, const char *script)
{
	assert_works(make(prepare_create(id, script, NULL, NULL), &err));
}

void run(const char *id, const char *script)
{
	create(id, script);
	ask("Start", id);
}

void run_exec(const char *id, const char *exec_id, const char *script)
{
	assert_works(make(prepare_exec(id, exec_id, script, NULL), &err));
	ask("Start", host_format("%s/%s", id, exec_id));
}

Task__Status status_of(const char *process)
{
	return ((Task__StateReply *)ask("State", process))->status;
}

uint32_t wait_for(const char *process)
{
	return ((Task__WaitReply *)ask("Wait", process))->exit_status;
}

/* Every event begins with its container's id. */
static void name_event(const Task__Envelope *envelope, const char *id, struct bh_buf *out)
{
	const char *topic = envelope->topic + strlen("/tasks/");
	bool is_exit = bh_streq(topic, "exit");
	const ProtobufCBinaryData *bytes = &envelope->event->value;
	bh_auto(bh_message_freep) Task__TaskOOM *event =
		task__task_oom__unpack(NULL, bytes->len, bytes->data);
	bh_auto(bh_message_freep) Task__TaskExit *exit =
		is_exit ? task__task_exit__unpack(NULL, bytes->len, bytes->data) : NULL;

	if (!bh_streq(event->container_id, id))
		return;
	bh_buf_printf(out, "%s%s", out->size ? " " : "", topic);
	if (exit && !bh_streq(exit->id, id))
		bh_buf_printf(out, ":%s", exit->id);
}

char *events_of(const char *id)
{
	bh_auto(bh_buf_free) struct bh_buf names = { 0 };

	publisher_flush(shim.publisher, PATIENCE_MS);
	bh_guard(&sink.lock);
	for (size_t i = 0; i < sink.count; i++)
		name_event(sink.envelopes[i], id, &names);
	return host_format("%s", bh_buf_text(&names));
}

void refuse_events(unsigned count)
{
	bh_guard(&sink.lock);

	sink.refusals = count;
}
