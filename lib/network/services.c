/* What the supervisor dials for the guest: Docker's resolver, and unix sockets mounted by name. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <utlist.h>

#include "base/alloc.h"
#include "network/internal.h"

struct net_socket {
	uint32_t id;
	uint32_t container;
	int path_fd;
	struct net_endpoint key;
	char guest_path[NETWORK_SOCKET_PATH_SIZE];
	struct net_socket *prev, *next;
};

/*
 * Connects with the client's ids, so that a server that asks does not take it for root. The raw
 * calls change only this thread. Without privilege they fail, and our own user is the container's.
 * Access to the socket's file stays ours: the guest has checked it, knowing the client's groups.
 */
static int connect_as(int fd, const struct sockaddr_un *address, uid_t uid, gid_t gid)
{
	int dumpable = prctl(PR_GET_DUMPABLE), result;
	uid_t own_uid = geteuid();
	gid_t own_gid = getegid();

	syscall(SYS_setresgid, -1, gid, -1);
	syscall(SYS_setresuid, -1, uid, -1);
	setfsuid(own_uid);
	result = connect(fd, address, sizeof(*address)) < 0 ? -errno : 0;
	if (syscall(SYS_setresuid, -1, own_uid, -1) < 0 ||
	    syscall(SYS_setresgid, -1, own_gid, -1) < 0)
		abort();
	prctl(PR_SET_DUMPABLE, dumpable);
	return result;
}

/*
 * Connects to an added unix socket through its descriptor, which, like a bind mount, keeps to the
 * socket that was named at first.
 */
static int dial_unix(const struct network *network, const struct relay_request *request)
{
	struct sockaddr_un address = { AF_UNIX };
	bh_auto(bh_closep) int fd = -1;
	const struct net_socket *entry;
	int result;

	DL_SEARCH_SCALAR(network->sockets, entry, id, request->id);
	if (!entry || !net_endpoint_equal(&entry->key, &request->to))
		return -ENOENT;
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", entry->path_fd);
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	result = fd < 0 ? -errno : connect_as(fd, &address, request->uid, request->gid);
	return result < 0 ? result : bh_take_fd(&fd);
}

int net_services_dial(struct relay_set *set, const struct relay_call *call)
{
	struct network *network = bh_container_of(set, struct network, relays);
	struct net_endpoint resolver = net_endpoint_ipv4(RELAY_RESOLVER_ADDRESS, RELAY_DNS_PORT);

	if (call->request.kind == RELAY_UNIX)
		return dial_unix(network, &call->request);
	/* In gated mode the gate alone decides what goes out, lookups included. */
	if (network->gated || !net_endpoint_equal(&call->request.to, &resolver))
		return -EPERM;
	return relay_dial_out(set, call);
}

static void serve_next(struct network *network, struct bh_watch *watch)
{
	int fd = relay_accept(watch->fd);

	if (fd >= 0)
		relay_serve(&network->relays, fd);
	else if (fd == -EPIPE)
		bh_loop_close(network->loop, watch);
}

static void on_resolver_stream(struct bh_watch *watch, uint32_t events)
{
	serve_next(bh_container_of(watch, struct network, resolver_streams), watch);
}

static void on_unix_stream(struct bh_watch *watch, uint32_t events)
{
	serve_next(bh_container_of(watch, struct network, unix_streams), watch);
}

static int listen_once(struct network *network, struct bh_watch *watch, uint32_t port,
		       struct bh_err *err)
{
	if (watch->fd >= 0)
		return 0;
	watch->fd = vm_listen(network->config.vm, port, err);
	return watch->fd < 0 ? watch->fd : bh_loop_add(network->loop, watch, EPOLLIN, err);
}

int net_resolver_start(struct network *network, struct bh_err *err)
{
	network->resolver_streams.ready = on_resolver_stream;
	return listen_once(network, &network->resolver_streams, RELAY_PORT_EGRESS, err);
}

static void forget_socket(struct network *network, struct net_socket *entry)
{
	DL_DELETE(network->sockets, entry);
	bh_closep(&entry->path_fd);
	free(entry);
}

static int tell_agent(struct network *network, struct net_socket *entry, bool present,
		      struct bh_err *err)
{
	Net__Socket request = NET__SOCKET__INIT;
	struct stat status;

	if (fstat(entry->path_fd, &status) < 0)
		return bh_fail(err, errno, "stat a socket");
	request.id = entry->id;
	request.path = entry->guest_path;
	request.mode = status.st_mode & ACCESSPERMS;
	request.uid = status.st_uid;
	request.gid = status.st_gid;
	request.key =
		(ProtobufCBinaryData){ sizeof(entry->key.address), entry->key.address.s6_addr };
	if (present)
		return agent_add_socket(network->config.agent, &request, err);
	return agent_remove_socket(network->config.agent, &request, err);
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
	struct network *network = call->network;
	struct net_endpoint key = { 0 };
	struct net_socket *entry;
	int path_fd;

	if (getrandom(&key.address, sizeof(key.address), 0) < 0)
		return bh_fail(err, errno, "make a socket's key");
	path_fd = fcntl(call->path_fd, F_DUPFD_CLOEXEC, 0);
	if (path_fd < 0)
		return bh_fail(err, errno, "duplicate a socket's descriptor");
	entry = bh_new(struct net_socket);
	*entry = (struct net_socket){ ++network->last_socket_id, call->container, path_fd, key };
	snprintf(entry->guest_path, sizeof(entry->guest_path), "/dev/.sockets/%u", entry->id);
	DL_APPEND(network->sockets, entry);
	network->unix_streams.ready = on_unix_stream;
	if (listen_once(network, &network->unix_streams, RELAY_PORT, err) < 0 ||
	    tell_agent(network, entry, true, err) < 0) {
		forget_socket(network, entry);
		return bh_err_result(err);
	}
	memcpy(call->guest_path, entry->guest_path, sizeof(entry->guest_path));
	return 0;
}

int network_add_socket(struct network *network, uint32_t container, int path_fd,
		       char guest_path[static NETWORK_SOCKET_PATH_SIZE], struct bh_err *err)
{
	struct socket_call call = { network, container, path_fd, guest_path };

	return net_worker_call(network->worker, add_socket, &call, err);
}

static int remove_sockets(void *argument, struct bh_err *err)
{
	const struct socket_call *call = argument;
	struct net_socket *entry, *next;

	DL_FOREACH_SAFE(call->network->sockets, entry, next) {
		if (entry->container != call->container)
			continue;
		tell_agent(call->network, entry, false, err);
		forget_socket(call->network, entry);
	}
	return 0;
}

void network_remove_sockets(struct network *network, uint32_t container)
{
	struct socket_call call = { network, container };
	struct bh_err ignored;

	net_worker_call(network->worker, remove_sockets, &call, &ignored);
}

void net_services_stop(struct network *network)
{
	bh_loop_close(network->loop, &network->resolver_streams);
	bh_loop_close(network->loop, &network->unix_streams);
	while (network->sockets)
		forget_socket(network, network->sockets);
}
