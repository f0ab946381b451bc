#include "agent/net/annex.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <utlist.h>

#include "agent/net/claims.h"
#include "agent/net/net.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/process.h"
#include "base/spawn.h"
#include "protocol/agent.pb-c.h"
#include "protocol/annex.h"
#include "relay/link.h"

#define DOOR_FD 3
#define DRAIN_POLL_MS 10

struct annex {
	uint32_t number;
	int pidfd, door_fd;
	struct annex *next;
};

uint32_t net_annex;

static struct annex *annexes;

static struct annex *find(uint32_t number, struct bh_err *err)
{
	struct annex *annex;

	LL_SEARCH_SCALAR(annexes, annex, number, number);
	if (!annex)
		bh_err_set(err, ESRCH, false, "the guest has no network namespace %u", number);
	return annex;
}

int annex_pidfd(uint32_t number, struct bh_err *err)
{
	const struct annex *annex = find(number, err);

	return annex ? annex->pidfd : bh_err_result(err);
}

int annex_door(uint32_t number, struct bh_err *err)
{
	static int own_door_fd = -1;
	const struct annex *annex = number ? find(number, err) : NULL;

	if (number)
		return annex ? annex->door_fd : bh_err_result(err);
	if (own_door_fd < 0)
		own_door_fd = claims_open_door(err);
	return own_door_fd;
}

int annex_open(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Net__Annex *request = message;
	bh_auto(bh_freep) char *number = bh_format("%u", request->number);
	bh_auto(bh_fds_close) struct bh_fds door = { 0 };
	struct annex *annex;
	int pidfd = -1;

	if (socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, door.fd) < 0)
		return bh_fail(err, errno, "create a socket pair");
	door.count = 2;
	if (bh_spawn_program(
		    &(struct bh_program){ "/proc/self/exe",
					  (char *[]){ ANNEX_PROGRAM, number, NULL },
					  .fds = (int[]){ STDIN_FILENO, STDOUT_FILENO,
							  STDERR_FILENO, [DOOR_FD] = door.fd[0] },
					  DOOR_FD + 1, CLONE_NEWNET },
		    &pidfd, err) < 0)
		return bh_err_result(err);
	annex = bh_new(struct annex);
	*annex = (struct annex){ request->number, pidfd, bh_take_fd(&door.fd[1]) };
	LL_PREPEND(annexes, annex);
	return 0;
}

int annex_close(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	struct annex *annex = find(((const Net__Annex *)message)->number, err);

	if (!annex)
		return bh_err_result(err);
	bh_process_signal(annex->pidfd, SIGKILL);
	LL_DELETE(annexes, annex);
	close(annex->pidfd);
	close(annex->door_fd);
	free(annex);
	return 0;
}

static struct {
	struct ttrpc_call *call;
	struct bh_timer poll;
	uint64_t progress;
	int64_t stall_ms;
} drain;

static void add_progress(const struct relay_sender *sender, void *sum)
{
	*(uint64_t *)sum += 1 + sender->progress;
}

static void poll_drain(struct bh_timer *timer)
{
	uint64_t progress = 0;

	relay_for_each_sender(&net_relays, add_progress, &progress);
	if (progress != drain.progress)
		drain.stall_ms = bh_deadline_ms(RELAY_STALL_MS);
	drain.progress = progress;
	if (progress == 0 || bh_left_ms(drain.stall_ms) == 0)
		ttrpc_reply(bh_take(&drain.call), NULL);
	else
		bh_timer_start(agent_loop, timer, DRAIN_POLL_MS);
}

/*
 * Its last container has exited, so every socket is closed, and each connection is on its way to an
 * end.
 */
int annex_drain(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	if (drain.call)
		return bh_refuse(err, EBUSY, "the network is already being drained");
	drain.call = call;
	drain.poll.expired = poll_drain;
	net_catch_accept_all();
	poll_drain(&drain.poll);
	return TTRPC_LATER;
}

static struct ttrpc_server *server;

static void on_caller(uint32_t host_port, int fd)
{
	struct bh_err err;

	if (ttrpc_server_serve(server, fd, &err) < 0)
		bh_error("annex: %s", err.text);
}

int annex_run(const char *number, struct bh_err *err)
{
	static struct agent_listener rpc = { .connected = on_caller };
	bh_auto(netlink_closep) struct mnl_socket *netlink = NULL;

	prctl(PR_SET_DUMPABLE, 0);
	signal(SIGPIPE, SIG_IGN);
	net_annex = (uint32_t)strtoul(number, NULL, 10);
	rpc.port = annex_port(net_annex, AGENT__PORT__PORT_RPC);
	if (netlink_open(0, &netlink, err) < 0 || bh_loop_new(&agent_loop, err) < 0)
		return bh_err_result(err);
	netlink_set_up(netlink, NETLINK_LOOPBACK_INDEX, true);
	server = ttrpc_server_new(agent_loop);
	ttrpc_server_register(server, net_service.rpc, NULL);
	if (claims_watch_door(DOOR_FD, err) < 0 || net_service.boot(err) < 0 ||
	    agent_listen(&rpc, err) < 0)
		return bh_err_result(err);
	bh_loop_run(agent_loop);
	return bh_refuse(err, EIO, "the event loop ended");
}
