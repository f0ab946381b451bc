/*
 * Answers the file server's requests of protocol/fs_bridge.h. They have a thread of their own,
 * since the agent may need the worker's help before it can answer.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <utlist.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/message.h"
#include "base/thread.h"
#include "net/unix.h"
#include "network/internal.h"
#include "protocol/fs_bridge.h"

#define WARNINGS_MAX 16

struct upcall {
	struct network *network;
	struct fs_bridge_request request;
	struct bh_fds fds;
	int kind;
	uint32_t fifo_id; /* of the FIFO that was used, or 0 */
	int socket_fd;	  /* for the answer */
};

static struct net_bridge *find_node(const struct network *network, uint64_t node)
{
	struct net_bridge *bridge;

	DL_FOREACH(network->bridges.all, bridge)
		if (bridge->description->has_node && bridge->description->node == node)
			return bridge;
	return NULL;
}

/* A FIFO that is in use keeps working after its name has gone. */
static void remove_deleted(struct network *network)
{
	struct net_bridge *bridge, *next;
	struct stat file;

	DL_FOREACH_SAFE(network->bridges.all, bridge, next)
		if (bridge->description->has_node && fstat(bridge->path_fd, &file) == 0 &&
		    file.st_nlink == 0 &&
		    !(bridge->conduit.is_fifo &&
		      (bridge->conduit.source.added || bridge->conduit.sink.added)))
			net_bridge_remove(bridge);
}

static struct net_bridge *add_node(const struct upcall *call, Net__Socket__Kind kind,
				   struct bh_err *err)
{
	Net__Socket *description = bh_message_new(&net__socket__descriptor);

	remove_deleted(call->network);
	description->kind = kind;
	description->has_superblock = description->has_node = description->has_serves = true;
	description->superblock = call->request.superblock;
	description->node = call->request.node;
	description->serves = call->request.op == FS_BRIDGE_MADE;
	return net_bridge_add(call->network, description, call->fds.fd[0], err);
}

static Net__Socket__Kind kind_of(int type)
{
	return type == SOCK_DGRAM ? NET__SOCKET__KIND__DATAGRAM : NET__SOCKET__KIND__STREAM;
}

/*
 * The guest has a socket on the file only while the host has a server, so connect tells the truth.
 */
static int use(void *argument, struct bh_err *err)
{
	struct upcall *call = argument;
	struct net_bridge *bridge = find_node(call->network, call->request.node);
	bool only_named = call->network->bridges.only_named;
	struct statx file;
	int type;

	if (statx(call->fds.fd[0], "", AT_EMPTY_PATH, STATX_TYPE, &file) < 0)
		return bh_fail(err, errno, "stat it");
	if (S_ISFIFO(file.stx_mode) &&
	    (!only_named || file.stx_attributes & STATX_ATTR_MOUNT_ROOT)) {
		bridge = bridge ?: add_node(call, NET__SOCKET__KIND__FIFO, err);
		call->fifo_id = bridge ? bridge->description->id : 0;
		return bridge ? 0 : bh_err_result(err);
	}
	if (!S_ISSOCK(file.stx_mode) || only_named)
		return 0;
	type = net_unix_probe(call->fds.fd[0]);
	if (bridge && type < 0)
		net_bridge_remove(bridge);
	return bridge || type < 0 || add_node(call, kind_of(type), err) ? 0 : bh_err_result(err);
}

/* It is made on the worker's thread, so that it belongs to the sandbox's network namespace. */
static int make_socket(void *argument, struct bh_err *err)
{
	struct upcall *call = argument;

	call->socket_fd =
		socket(AF_UNIX,
		       (call->kind == NET__SOCKET__KIND__DATAGRAM ? SOCK_DGRAM : SOCK_STREAM) |
			       SOCK_NONBLOCK | SOCK_CLOEXEC,
		       0);
	return call->socket_fd < 0 ? bh_fail(err, errno, "make a socket") : 0;
}

static int serve_for_guest(void *argument, struct bh_err *err)
{
	struct upcall *call = argument;
	struct net_bridge *bridge =
		add_node(call, kind_of(net_get_option(call->fds.fd[1], SOL_SOCKET, SO_TYPE)), err);

	return bridge ? net_bridge_serve(bridge, bh_take_fd(&call->fds.fd[1]), err)
		      : bh_err_result(err);
}

static int answer(struct upcall *call, struct bh_err *err)
{
	struct network *network = call->network;
	struct agent_client *agent = network->config.agent;

	if (call->request.op == FS_BRIDGE_USE && call->fds.count == 1) {
		if (net_worker_call(network->worker, use, call, err) < 0)
			return bh_err_result(err);
		return call->fifo_id
			       ? agent_use_fifo(agent, call->fifo_id, call->request.thread, err)
			       : 0;
	}
	if (network->bridges.only_named)
		return 0;
	if (call->request.op == FS_BRIDGE_MADE && call->fds.count == 2)
		return net_worker_call(network->worker, serve_for_guest, call, err);
	call->kind = agent_describe_bind(agent, call->request.thread, err);
	if (call->kind < 0)
		return call->kind == -ESRCH ? 0 : call->kind;
	return net_worker_call(network->worker, make_socket, call, err);
}

static void *serve(void *argument)
{
	struct network *network = argument;
	int fd = network->bridges.upcalls_fd;
	unsigned warnings = 0;
	struct bh_err err;
	bool valid = true;

	while (valid) {
		struct upcall call = { network, .socket_fd = -1 };

		valid = bh_receive(fd, &call.request, sizeof(call.request), &call.fds, 0) ==
			sizeof(call.request);
		if (valid && answer(&call, &err) < 0 &&
		    !agent_client_is_lost(network->config.agent) && warnings++ < WARNINGS_MAX)
			bh_warn("join a socket or a FIFO in a volume to the host's: %s", err.text);
		bh_send(fd, "", 1, &(struct bh_fds){ call.socket_fd >= 0, { call.socket_fd } },
			MSG_DONTWAIT);
		bh_closep(&call.socket_fd);
		bh_fds_close(&call.fds);
	}
	shutdown(fd, SHUT_RDWR);
	return NULL;
}

int network_bridge_volumes(struct network *network, struct bh_err *err)
{
	struct net_bridges *bridges = &network->bridges;

	if (bridges->upcalls_fd >= 0)
		return 0;
	bridges->upcalls_fd = vm_bridge_requests(network->config.vm, bridges->only_named, err);
	if (bridges->upcalls_fd >= 0 && bh_thread_start(&bridges->thread, serve, network, err) == 0)
		return 0;
	bh_closep(&bridges->upcalls_fd);
	return bh_err_result(err);
}

void net_upcalls_stop(struct network *network)
{
	struct net_bridges *bridges = &network->bridges;

	if (bridges->upcalls_fd < 0)
		return;
	shutdown(bridges->upcalls_fd, SHUT_RDWR);
	pthread_join(bridges->thread, NULL);
	bh_closep(&bridges->upcalls_fd);
}
