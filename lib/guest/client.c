#include "guest/client.h"

#include <stdatomic.h>

#include "base/alloc.h"
#include "base/message.h"
#include "base/thread.h"
#include "protocol/cpus.pb-c.h"
#include "protocol/writeback.pb-c.h"
#include "ttrpc/ttrpc.h"

#define NO_LIMIT 0
#define MOMENT_MS 100
#define BRIEF_MS 5000
#define QUERY_MS 30000
#define SYNC_MS 300000 /* the guest may have gigabytes to write */
#define CHANGE_MS 60000

#define AGENT (&agent__agent__descriptor)
#define CLOCK (&clock__clock__descriptor)
#define CPUS (&cpus__cpus__descriptor)
#define DISK (&disk__disk__descriptor)
#define MEMORY (&memory__memory__descriptor)
#define NETWORK (&net__network__descriptor)
#define VOLUMES (&volume__volumes__descriptor)
#define WRITE_BACK (&writeback__write_back__descriptor)

struct agent_client {
	struct agent_client_config config;
	struct ttrpc_client *rpc;
	pthread_rwlock_t connection; /* calls share it, and a reconnection takes it */
	atomic_bool lost, shut_down;
};

struct agent_client *agent_client_new(int fd, const struct agent_client_config *config)
{
	struct agent_client *agent = bh_new(struct agent_client);

	if (config)
		agent->config = *config;
	agent->rpc = ttrpc_client_new(fd);
	pthread_rwlock_init(&agent->connection, NULL);
	return agent;
}

void agent_client_reconnect(struct agent_client *agent, int fd)
{
	ttrpc_client_shutdown(agent->rpc);
	pthread_rwlock_wrlock(&agent->connection);
	ttrpc_client_reconnect(agent->rpc, fd);
	agent->lost = false;
	if (agent->shut_down)
		ttrpc_client_shutdown(agent->rpc);
	pthread_rwlock_unlock(&agent->connection);
}

void agent_client_shutdown(struct agent_client *agent)
{
	agent->shut_down = true;
	ttrpc_client_shutdown(agent->rpc);
}

bool agent_client_is_lost(struct agent_client *agent)
{
	return agent->lost;
}

void agent_client_free(struct agent_client *agent)
{
	if (!agent)
		return;
	ttrpc_client_free(agent->rpc);
	free(agent);
}

/* Makes a call, and leaves a lost connection unexplained. */
static int exchange(struct agent_client *agent, struct ttrpc_request request, void *reply,
		    struct bh_err *err)
{
	int max_ms = agent->config.timeout_max_ms;
	bh_guard_shared(&agent->connection);

	if (max_ms && (request.timeout_ms == NO_LIMIT || request.timeout_ms > max_ms))
		request.timeout_ms = max_ms;
	if (ttrpc_call(agent->rpc, &request, reply, err) == 0)
		return 0;
	bh_defang(err->text);
	if (err->code == ENOTCONN)
		agent->lost = true;
	return bh_err_result(err);
}

static int call(struct agent_client *agent, const ProtobufCServiceDescriptor *service,
		const char *method, const void *message, void *reply, int timeout_ms,
		struct bh_err *err)
{
	const struct ttrpc_request request = { service, method, message, .timeout_ms = timeout_ms };

	if (exchange(agent, request, reply, err) == 0)
		return 0;
	if (err->code == ENOTCONN && agent->config.explain_loss)
		agent->config.explain_loss(agent->config.context, err);
	return bh_err_result(err);
}

/* Calls a method whose request is a ContainerRef. */
static int call_on(struct agent_client *agent, const char *method, uint32_t container, void *reply,
		   int timeout_ms, struct bh_err *err)
{
	Agent__ContainerRef request = AGENT__CONTAINER_REF__INIT;

	request.container = container;
	return call(agent, AGENT, method, &request, reply, timeout_ms, err);
}

int agent_setup(struct agent_client *agent, const Agent__SetupRequest *request, int timeout_ms,
		struct bh_err *err)
{
	return exchange(agent,
			(struct ttrpc_request){ AGENT, "Setup", request, .timeout_ms = timeout_ms },
			NULL, err);
}

int agent_next_events(struct agent_client *agent, Agent__Events **out, struct bh_err *err)
{
	return call(agent, AGENT, "NextEvents", NULL, out, NO_LIMIT, err);
}

int agent_create(struct agent_client *agent, const Agent__CreateRequest *request,
		 struct bh_err *err)
{
	return call(agent, AGENT, "Create", request, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_start(struct agent_client *agent, uint32_t container, struct bh_err *err)
{
	return call_on(agent, "Start", container, NULL, NO_LIMIT, err);
}

int agent_delete(struct agent_client *agent, uint32_t container, struct bh_err *err)
{
	return call_on(agent, "Delete", container, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_pause(struct agent_client *agent, uint32_t container, struct bh_err *err)
{
	return call_on(agent, "Pause", container, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_resume(struct agent_client *agent, uint32_t container, struct bh_err *err)
{
	return call_on(agent, "Resume", container, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_update(struct agent_client *agent, uint32_t container, const Oci__Resources *resources,
		 struct bh_err *err)
{
	Agent__UpdateRequest request = AGENT__UPDATE_REQUEST__INIT;

	request.container = container;
	request.resources = (Oci__Resources *)resources;
	return call(agent, AGENT, "Update", &request, NULL, CHANGE_MS, err);
}

int agent_stats(struct agent_client *agent, uint32_t container, Agent__ContainerStats **out,
		struct bh_err *err)
{
	return call_on(agent, "Stats", container, out, QUERY_MS, err);
}

int agent_processes(struct agent_client *agent, uint32_t container, Agent__ProcessList **out,
		    struct bh_err *err)
{
	if (call_on(agent, "Processes", container, out, AGENT_TIMEOUT_MS, err) < 0)
		return bh_err_result(err);
	for (size_t i = 0; i < (*out)->n_processes; i++) {
		char *command = (*out)->processes[i]->command;

		bh_defang(command);
		while ((command = strpbrk(command, "\t\n")))
			*command = ' ';
	}
	return 0;
}

int agent_exec(struct agent_client *agent, const Agent__ExecRequest *request, int timeout_ms,
	       struct bh_err *err)
{
	return call(agent, AGENT, "Exec", request, NULL, timeout_ms, err);
}

int agent_abandon(struct agent_client *agent, const Agent__Stdio *stdio, struct bh_err *err)
{
	return call(agent, AGENT, "Abandon", stdio, NULL, BRIEF_MS, err);
}

int agent_signal(struct agent_client *agent, uint32_t process, int signal, unsigned flags,
		 struct bh_err *err)
{
	Agent__SignalRequest request = AGENT__SIGNAL_REQUEST__INIT;

	request.process = process;
	request.signal = signal;
	request.has_all = request.all = !!(flags & AGENT_SIGNAL_ALL);
	request.has_group = request.group = !!(flags & AGENT_SIGNAL_GROUP);
	return call(agent, AGENT, "Signal", &request, NULL,
		    flags & AGENT_SIGNAL_BRIEF ? BRIEF_MS : QUERY_MS, err);
}

int agent_resize(struct agent_client *agent, uint32_t process, uint16_t rows, uint16_t columns,
		 struct bh_err *err)
{
	Agent__ResizeRequest request = AGENT__RESIZE_REQUEST__INIT;

	request.process = process;
	request.rows = rows;
	request.columns = columns;
	return call(agent, AGENT, "Resize", &request, NULL, QUERY_MS, err);
}

int agent_backlog(struct agent_client *agent, uint32_t container, Agent__StdioBacklog **out,
		  struct bh_err *err)
{
	return call_on(agent, "Backlog", container, out, AGENT_TIMEOUT_MS, err);
}

int agent_dump(struct agent_client *agent, const Agent__DumpRequest *request, struct bh_err *err)
{
	return call(agent, AGENT, "Dump", request, NULL, NO_LIMIT, err);
}

int agent_end_dump(struct agent_client *agent, uint32_t container, bool stored, struct bh_err *err)
{
	Agent__EndDumpRequest request = AGENT__END_DUMP_REQUEST__INIT;

	request.container = container;
	request.stored = stored;
	return call(agent, AGENT, "EndDump", &request, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_cancel_dump(struct agent_client *agent, uint32_t container, struct bh_err *err)
{
	return call_on(agent, "CancelDump", container, NULL, MOMENT_MS, err);
}

int agent_take_criu_log(struct agent_client *agent, uint32_t container, Agent__CriuLog **out,
			struct bh_err *err)
{
	if (call_on(agent, "TakeCriuLog", container, out, AGENT_TIMEOUT_MS, err) < 0)
		return bh_err_result(err);
	bh_defang((*out)->text);
	return 0;
}

int agent_read_clock(struct agent_client *agent, int64_t *raw_ns, struct bh_err *err)
{
	bh_auto(bh_message_freep) Clock__Reading *reading = NULL;

	if (call(agent, CLOCK, "ReadClock", NULL, &reading, NO_LIMIT, err) < 0)
		return bh_err_result(err);
	*raw_ns = reading->raw_ns;
	return 0;
}

int agent_set_clock(struct agent_client *agent, const Clock__Setting *setting, struct bh_err *err)
{
	return call(agent, CLOCK, "SetClock", setting, NULL, NO_LIMIT, err);
}

int agent_online_cpus(struct agent_client *agent, uint32_t *numbers, size_t count,
		      struct bh_err *err)
{
	Cpus__OnlineRequest request = CPUS__ONLINE_REQUEST__INIT;

	request.numbers = numbers;
	request.n_numbers = count;
	return call(agent, CPUS, "Online", &request, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_grant_memory(struct agent_client *agent, const Memory__GrantRequest *request,
		       struct bh_err *err)
{
	return call(agent, MEMORY, "Grant", request, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_answer_shortage(struct agent_client *agent, const Memory__GrantRequest *request,
			  struct bh_err *err)
{
	return call(agent, MEMORY, "Grant", request, NULL, NO_LIMIT, err);
}

int agent_configure_network(struct agent_client *agent, const Net__Config *config,
			    struct bh_err *err)
{
	return call(agent, NETWORK, "Configure", config, NULL, CHANGE_MS, err);
}

int agent_add_socket(struct agent_client *agent, const Net__Socket *socket, struct bh_err *err)
{
	return call(agent, NETWORK, "AddSocket", socket, NULL, CHANGE_MS, err);
}

int agent_remove_socket(struct agent_client *agent, const Net__Socket *socket, struct bh_err *err)
{
	return call(agent, NETWORK, "RemoveSocket", socket, NULL, CHANGE_MS, err);
}

int agent_set_firewall(struct agent_client *agent, const Net__Firewall *firewall,
		       struct bh_err *err)
{
	return call(agent, NETWORK, "SetFirewall", firewall, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_use_fifo(struct agent_client *agent, uint32_t id, uint32_t thread, struct bh_err *err)
{
	Net__FifoUse request = NET__FIFO_USE__INIT;

	request.id = id;
	request.thread = thread;
	return call(agent, NETWORK, "UseFifo", &request, NULL, CHANGE_MS, err);
}

int agent_describe_bind(struct agent_client *agent, uint32_t thread, struct bh_err *err)
{
	bh_auto(bh_message_freep) Net__Binding *reply = NULL;
	Net__Thread request = NET__THREAD__INIT;

	request.id = thread;
	if (call(agent, NETWORK, "DescribeBind", &request, &reply, CHANGE_MS, err) < 0)
		return bh_err_result(err);
	return reply->kind == NET__SOCKET__KIND__DATAGRAM ? NET__SOCKET__KIND__DATAGRAM
							  : NET__SOCKET__KIND__STREAM;
}

static int call_on_annex(struct agent_client *agent, const char *method, uint32_t number,
			 struct bh_err *err)
{
	Net__Annex request = NET__ANNEX__INIT;

	request.number = number;
	return call(agent, NETWORK, method, &request, NULL, CHANGE_MS, err);
}

int agent_open_annex(struct agent_client *agent, uint32_t number, struct bh_err *err)
{
	return call_on_annex(agent, "OpenAnnex", number, err);
}

int agent_close_annex(struct agent_client *agent, uint32_t number, struct bh_err *err)
{
	return call_on_annex(agent, "CloseAnnex", number, err);
}

int agent_drain_annex(struct agent_client *annex, struct bh_err *err)
{
	return call(annex, NETWORK, "Drain", NULL, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_mount_disk(struct agent_client *agent, struct bh_err *err)
{
	return call(agent, DISK, "Mount", NULL, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_measure_disk(struct agent_client *agent, Disk__Usage **out, struct bh_err *err)
{
	return call(agent, DISK, "Measure", NULL, out, QUERY_MS, err);
}

int agent_stop_disk(struct agent_client *agent, struct bh_err *err)
{
	return call(agent, DISK, "Stop", NULL, NULL, CHANGE_MS, err);
}

int agent_lend_volume(struct agent_client *agent, const Volume__LendRequest *request,
		      bool *is_folder, struct bh_err *err)
{
	bh_auto(bh_message_freep) Volume__LendReply *reply = NULL;

	if (call(agent, VOLUMES, "Lend", request, &reply, AGENT_TIMEOUT_MS, err) < 0)
		return bh_err_result(err);
	*is_folder = reply->is_folder;
	return 0;
}

int agent_add_hub(struct agent_client *agent, const Volume__Hub *hub, struct bh_err *err)
{
	return call(agent, VOLUMES, "AddHub", hub, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_reclaim_volumes(struct agent_client *agent, uint32_t container, struct bh_err *err)
{
	Volume__ReclaimRequest request = VOLUME__RECLAIM_REQUEST__INIT;

	request.container = container;
	return call(agent, VOLUMES, "Reclaim", &request, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_write_back(struct agent_client *agent, uint32_t victim, int timeout_ms,
		     struct bh_err *err)
{
	Writeback__FlushRequest request = WRITEBACK__FLUSH_REQUEST__INIT;

	request.has_victim = victim != 0;
	request.victim = victim;
	return call(agent, WRITE_BACK, "Flush", &request, NULL, timeout_ms, err);
}

int agent_hold(struct agent_client *agent, struct bh_err *err)
{
	return call(agent, AGENT, "Hold", NULL, NULL, SYNC_MS, err);
}

int agent_release(struct agent_client *agent, struct bh_err *err)
{
	return call(agent, AGENT, "Release", NULL, NULL, AGENT_TIMEOUT_MS, err);
}

int agent_attach(struct agent_client *agent, const Agent__AttachRequest *request,
		 Agent__Attachment **out, struct bh_err *err)
{
	return call(agent, AGENT, "Attach", request, out, AGENT_TIMEOUT_MS, err);
}

int agent_sync(struct agent_client *agent, struct bh_err *err)
{
	return call(agent, AGENT, "Sync", NULL, NULL, SYNC_MS, err);
}

int agent_put_file(struct agent_client *agent, const Agent__File *file, struct bh_err *err)
{
	return call(agent, AGENT, "PutFile", file, NULL, CHANGE_MS, err);
}
