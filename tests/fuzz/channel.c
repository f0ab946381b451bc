/*
 * A guest's channel to the host's side of its network: that of its ports if the first byte is even,
 * or else that of a FIFO and a datagram socket. Unix sockets stand in for every other kind, so
 * nothing is sent anywhere.
 */
#include <assert.h>
#include <fcntl.h>
#include <signal.h>

#include "base/fd.h"
#include "base/message.h"
#include "fuzz.h"
#include "network/internal.h"

static struct bh_loop *loop;

int __real_socket(int family, int type, int protocol);
int __wrap_socket(int family, int type, int protocol);
int __wrap_net_open_bound(const struct net_endpoint *local, int type, bool reused);
int __wrap_net_listen(const struct net_endpoint *local);
int __wrap_net_services_listen(void);
int __wrap_agent_add_socket(void);

int __wrap_socket(int family, int type, int protocol)
{
	return __real_socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
}

int __wrap_net_open_bound(const struct net_endpoint *local, int type, bool reused)
{
	assert(local->port <= UINT16_MAX);
	return local->port % 2 ? -EADDRINUSE : __wrap_socket(AF_UNIX, type, 0);
}

int __wrap_net_listen(const struct net_endpoint *local)
{
	return __wrap_net_open_bound(local, SOCK_STREAM, true);
}

int __wrap_net_services_listen(void)
{
	return 0;
}

int __wrap_agent_add_socket(void)
{
	return 0;
}

static void add_bridge(struct network *network, Net__Socket__Kind kind, int path_fd)
{
	Net__Socket *description = bh_message_new(&net__socket__descriptor);
	struct bh_err err;

	description->kind = kind;
	if (!net_bridge_add(network, description, path_fd, &err))
		abort();
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	struct bh_err err;

	signal(SIGPIPE, SIG_IGN);
	return bh_loop_new(&loop, &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct network network = { .loop = loop,
				   .carries_datagrams = true,
				   .bridges.streams.fd = -1 };
	bool has_ports = size == 0 || data[0] % 2 == 0;
	struct channel *channel = has_ports ? &network.ingress.channel : &network.bridges.channel;
	int stream[2], fifo[2];
	struct bh_err err;

	*channel = (struct channel){ loop, net_ingress_receive };
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, stream) < 0 ||
	    pipe2(fifo, O_NONBLOCK) < 0 || channel_open(channel, stream[0], &err) < 0)
		abort();
	if (!has_ports) {
		add_bridge(&network, NET__SOCKET__KIND__FIFO, fifo[0]);
		add_bridge(&network, NET__SOCKET__KIND__DATAGRAM, fifo[0]);
	}
	for (size_t at = 1, piece = size / 4 + 1; at < size; at += piece) {
		bh_send(stream[1], data + at, bh_min(piece, size - at), NULL, 0);
		bh_loop_run_once(loop, 0);
		bh_loop_run_once(loop, 0);
	}
	net_ingress_stop(&network);
	net_bridges_stop(&network);
	assert(!network.ingress.ports && network.bridges.count == 0);
	close(stream[1]);
	close(fifo[0]);
	close(fifo[1]);
	return 0;
}
