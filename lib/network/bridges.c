/*
 * Joins the host's unix sockets and FIFOs to the guest's. Each is reached through a descriptor,
 * which, like a bind mount, keeps to the file that was named at first.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <utlist.h>

#include "base/alloc.h"
#include "base/message.h"
#include "net/unix.h"
#include "network/internal.h"

#define BRIDGES_MAX 4096

static struct net_bridge *find_bridge(const struct network *network, uint32_t id)
{
	struct net_bridge *bridge;

	DL_SEARCH_SCALAR(network->bridges.all, bridge, description->id, id);
	return bridge;
}

static void forget(struct net_bridge *bridge)
{
	struct network *network = bridge->network;

	DL_DELETE(network->bridges.all, bridge);
	network->bridges.count--;
	bh_timer_stop(network->loop, &bridge->retry);
	bh_loop_close(network->loop, &bridge->listener);
	if (bridge->conduit.channel)
		conduit_close(&bridge->conduit);
	bh_closep(&bridge->path_fd);
	bh_message_free(bridge->description);
	free(bridge);
}

void net_bridge_remove(struct net_bridge *bridge)
{
	struct bh_err ignored; /* the guest's end then leads nowhere */

	agent_remove_socket(bridge->network->config.agent, bridge->description, &ignored);
	forget(bridge);
}

int net_bridges_dial(struct network *network, const struct relay_request *request)
{
	struct net_bridge *bridge = find_bridge(network, request->id);
	const Net__Socket *description = bridge ? bridge->description : NULL;

	if (!bridge ||
	    memcmp(description->key.data, &request->to.address, description->key.len) != 0)
		return -ENOENT;
	if (request->kind == RELAY_UNIX && !description->serves)
		return net_unix_dial(bridge->path_fd, SOCK_STREAM, request->uid, request->gid);
	if (description->serves)
		forget(bridge);
	return -ENOENT;
}

bool net_bridges_receive(struct channel *channel, struct bh_reader bytes)
{
	struct network *network = bh_container_of(channel, struct network, bridges.channel);
	struct conduit_message message;
	struct net_bridge *bridge;

	bh_read(&bytes, &message, sizeof(message));
	bridge = find_bridge(network, message.id);
	if (!bridge || !bridge->conduit.channel) /* it may have just been removed */
		return !bytes.overrun;
	if (bridge->conduit.is_fifo)
		return net_fifo_receive(bridge, &message, bytes);
	if (message.op == CONDUIT_DATA && !bridge->description->serves)
		return conduit_take(&bridge->conduit, &message, bytes);
	conduit_want(&bridge->conduit);
	return true;
}

static void on_stream(struct bh_watch *watch, uint32_t events)
{
	net_services_accept(bh_container_of(watch, struct network, bridges.streams), watch);
}

static void on_client(struct bh_watch *watch, uint32_t events)
{
	const struct net_bridge *bridge = bh_container_of(watch, struct net_bridge, listener);
	struct relay_request request = { RELAY_UNIX, bridge->description->id };
	struct bh_err ignored;
	int fd;

	while ((fd = net_unix_accept(watch->fd, &request.uid, &request.gid)) >= 0) {
		bh_auto(bh_closep) int socket_fd = fd;
		int stream_fd = net_dial_agent(bridge->network, &ignored);

		if (stream_fd >= 0)
			relay_forward(&bridge->network->relays, stream_fd, &request,
				      bh_take_fd(&socket_fd));
	}
}

int net_bridge_serve(struct net_bridge *bridge, int socket_fd, struct bh_err *err)
{
	if (bridge->conduit.channel) {
		conduit_set_source(&bridge->conduit, socket_fd);
		return 0;
	}
	bridge->listener = (struct bh_watch){ socket_fd, on_client };
	if (listen(socket_fd, SOMAXCONN) < 0)
		return bh_fail(err, errno, "listen for the guest");
	return bh_loop_add(bridge->network->loop, &bridge->listener, EPOLLIN | EPOLLET, err);
}

static int open_datagram_sink(struct conduit *conduit)
{
	return net_unix_dial(bh_container_of(conduit, struct net_bridge, conduit)->path_fd,
			     SOCK_DGRAM, geteuid(), getegid());
}

static int connect_bridge(struct net_bridge *bridge, struct bh_err *err)
{
	static const struct conduit_ops datagram_ops = { open_datagram_sink };
	struct net_bridges *bridges = &bridge->network->bridges;
	Net__Socket *description = bridge->description;

	description->key = (ProtobufCBinaryData){ sizeof(struct in6_addr),
						  bh_alloc(1, sizeof(struct in6_addr)) };
	if (bridge->path_fd < 0 || getrandom(description->key.data, description->key.len, 0) < 0)
		return bh_fail(err, errno, "keep a socket or a FIFO");
	if (bridges->count > BRIDGES_MAX)
		return bh_refuse(err, ENOBUFS,
				 "a sandbox can use %d of the host's sockets and FIFOs",
				 BRIDGES_MAX);
	bridges->streams.ready = on_stream;
	bridges->channel.received = net_bridges_receive;
	if (net_services_listen(bridge->network, &bridges->streams, RELAY_PORT, err) < 0 ||
	    (description->kind != NET__SOCKET__KIND__STREAM &&
	     net_open_channel(bridge->network, &bridges->channel, RELAY_CONDUITS, err) < 0))
		return bh_err_result(err);
	if (description->kind == NET__SOCKET__KIND__FIFO)
		net_fifo_init(bridge);
	if (description->kind == NET__SOCKET__KIND__DATAGRAM)
		conduit_init(&bridge->conduit, &datagram_ops, &bridges->channel, description->id,
			     false);
	return agent_add_socket(bridge->network->config.agent, description, err);
}

struct net_bridge *net_bridge_add(struct network *network, Net__Socket *description, int path_fd,
				  struct bh_err *err)
{
	struct net_bridge *bridge = bh_new(struct net_bridge);

	*bridge = (struct net_bridge){ network, description,
				       .path_fd = fcntl(path_fd, F_DUPFD_CLOEXEC, 0),
				       .listener.fd = -1 };
	description->id = ++network->bridges.last_id;
	description->has_kind = true;
	description->path = description->has_node ? bh_strdup("")
						  : bh_format("/dev/.sockets/%u", description->id);
	DL_APPEND(network->bridges.all, bridge);
	network->bridges.count++;
	if (connect_bridge(bridge, err) == 0)
		return bridge;
	forget(bridge);
	return NULL;
}

struct socket_call {
	struct network *network;
	uint32_t container;
	int path_fd;
	char *guest_path;
};

static int add_socket(void *argument, struct bh_err *err)
{
	const struct socket_call *call = argument;
	Net__Socket *description;
	struct net_bridge *bridge;
	struct stat status;

	if (fstat(call->path_fd, &status) < 0)
		return bh_fail(err, errno, "stat a socket");
	description = bh_message_new(&net__socket__descriptor);
	description->mode = status.st_mode & ACCESSPERMS;
	description->uid = status.st_uid;
	description->gid = status.st_gid;
	if (net_unix_probe(call->path_fd) == SOCK_DGRAM)
		description->kind = NET__SOCKET__KIND__DATAGRAM;
	bridge = net_bridge_add(call->network, description, call->path_fd, err);
	if (!bridge)
		return bh_err_result(err);
	bridge->container = call->container;
	snprintf(call->guest_path, NETWORK_SOCKET_PATH_SIZE, "%s", description->path);
	return 0;
}

int network_add_socket(struct network *network, uint32_t container, int path_fd,
		       char guest_path[static NETWORK_SOCKET_PATH_SIZE], struct bh_err *err)
{
	struct socket_call call = { network, container, path_fd, guest_path };

	return net_worker_call(network->worker, add_socket, &call, err);
}

/* The agent knows by itself which of its servers have gone with the container. */
static int remove_sockets(void *argument, struct bh_err *err)
{
	const struct socket_call *call = argument;
	struct net_bridge *bridge, *next;

	DL_FOREACH_SAFE(call->network->bridges.all, bridge, next)
		if (bridge->container == call->container)
			net_bridge_remove(bridge);
	return 0;
}

void network_remove_sockets(struct network *network, uint32_t container)
{
	struct socket_call call = { network, container };
	struct bh_err ignored;

	net_worker_call(network->worker, remove_sockets, &call, &ignored);
}

void net_bridges_stop(struct network *network)
{
	struct net_bridge *bridge, *next;

	bh_loop_close(network->loop, &network->bridges.streams);
	DL_FOREACH_SAFE(network->bridges.all, bridge, next)
		forget(bridge);
	channel_close(&network->bridges.channel);
}
