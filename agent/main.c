/* bulkhead-agent: the first process of a guest. The kernel also runs it as its modprobe. */
#include <signal.h>
#include <stdio.h>

#include "agent/agent.h"
#include "agent/boot/boot.h"
#include "agent/boot/modules.h"
#include "agent/boot/prime.h"
#include "agent/child.h"
#include "agent/clock.h"
#include "agent/container/group.h"
#include "agent/cpus.h"
#include "agent/memory/memory.h"
#include "agent/mounts/disk.h"
#include "agent/mounts/volumes.h"
#include "agent/net/annex.h"
#include "agent/net/net.h"
#include "agent/service.h"
#include "agent/share/writeback.h"
#include "agent/stream.h"
#include "base/log.h"
#include "protocol/agent.pb-c.h"

static const struct agent_service *const services[] = {
	&clock_service,	 &container_service, &cpus_service,  &disk_service,    &group_service,
	&memory_service, &net_service,	     &prime_service, &volumes_service, &writeback_service,
};

static struct ttrpc_server *server;

static void on_caller(uint32_t host_port, int fd)
{
	struct bh_err err;

	if (ttrpc_server_serve(server, fd, &err) < 0)
		bh_error("agent: %s", err.text);
}

static int start_services(struct bh_err *err)
{
	for (size_t i = 0; i < bh_countof(services); i++) {
		if (services[i]->boot && services[i]->boot(err) < 0)
			return bh_err_result(err);
		if (services[i]->rpc)
			ttrpc_server_register(server, services[i]->rpc, NULL);
	}
	return 0;
}

/* Returns only on failure. */
static int serve(struct bh_err *err)
{
	static struct agent_listener rpc = { AGENT__PORT__PORT_RPC, on_caller };

	signal(SIGPIPE, SIG_IGN);
	if (guest_boot(err) < 0 || agent_check_vsock(err) < 0 ||
	    bh_loop_new(&agent_loop, err) < 0 || children_start(err) < 0)
		return bh_err_result(err);
	server = ttrpc_server_new(agent_loop);
	if (start_services(err) < 0 || service_listen_for_stdio(err) < 0 ||
	    agent_listen(&rpc, err) < 0)
		return bh_err_result(err);
	bh_loop_run(agent_loop);
	return bh_refuse(err, EIO, "the event loop ended");
}

int main(int argc, char **argv)
{
	struct bh_err err;

	if (argc > 1 && bh_streq(argv[0], MODULES_HELPER) && guest_is_running())
		return agent_load_module(argv[argc - 1], &err) < 0;
	if (argc == 2 && bh_streq(argv[0], ANNEX_PROGRAM) && guest_is_running()) {
		annex_run(argv[1], &err);
		bh_error("annex: %s", err.text);
		return EXIT_FAILURE;
	}
	if (!guest_is_new()) {
		fputs("bulkhead-agent: runs only as the first process of a bulkhead guest\n",
		      stderr);
		return EXIT_FAILURE;
	}
	serve(&err);
	guest_abort(&err);
}
