/*
 * The loop makes an exception here, and waits for the share. It asks only about files that a
 * container has just used, and the file server answers us without asking anybody else.
 */
#include "agent/net/bridge.h"

#include <libgen.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <utlist.h>

#include "agent/net/net.h"
#include "agent/thread.h"
#include "base/alloc.h"
#include "base/file.h"
#include "base/unix_socket.h"
#include "net/unix.h"
#include "protocol/fs_bridge.h"

static bool on_message(struct channel *unused, struct bh_reader bytes);

static struct bridge *bridges;
static int latest_binder = -1; /* a pidfd, from DescribeBind until the AddSocket that follows */
static struct channel channel = { .received = on_message };

static struct bridge *find(uint32_t id)
{
	struct bridge *bridge;

	LL_SEARCH_SCALAR(bridges, bridge, request.id, id);
	return bridge;
}

static void forget(struct bridge *bridge)
{
	LL_DELETE(bridges, bridge);
	bh_loop_close(agent_loop, &bridge->listener);
	bh_loop_close(agent_loop, &bridge->binder);
	if (bridge->fifo)
		fifo_stop(bridge);
	if (bridge->conduit.channel)
		conduit_close(&bridge->conduit);
	if (bridge->own_path)
		unlink(bridge->own_path);
	bh_closep(&bridge->path_fd);
	free(bridge->own_path);
	free(bridge);
}

/* Has the host close its socket too, so that clients there are refused. */
static void forget_if_gone(struct bridge *bridge)
{
	struct relay_request request = bridge->request;
	bh_auto(bh_closep) int fd = -1;
	struct bh_err ignored;

	if (!bridge->serves || net_unix_probe(bridge->path_fd) != -ECONNREFUSED)
		return;
	request.kind = RELAY_UNIX_GONE;
	fd = agent_dial_host(RELAY_PORT, &ignored);
	bh_send(fd, &request, sizeof(request), NULL, 0);
	forget(bridge);
}

static void on_binder_exit(struct bh_watch *watch, uint32_t events)
{
	bh_loop_close(agent_loop, watch);
	forget_if_gone(bh_container_of(watch, struct bridge, binder));
}

int bridge_dial(const struct relay_request *request)
{
	struct bridge *bridge = find(request->id);
	int fd = bridge && bridge->serves
			 ? net_unix_dial(bridge->path_fd, SOCK_STREAM, request->uid, request->gid)
			 : -ENOENT;

	if (fd == -ECONNREFUSED)
		forget_if_gone(bridge);
	return fd;
}

static void on_connection(struct bh_watch *watch, uint32_t events)
{
	struct relay_request request = bh_container_of(watch, struct bridge, listener)->request;
	struct bh_err ignored;
	int fd;

	while ((fd = net_unix_accept(watch->fd, &request.uid, &request.gid)) >= 0) {
		int stream_fd = agent_dial_host(RELAY_PORT, &ignored);

		if (stream_fd < 0)
			close(fd);
		else
			relay_forward(&net_relays, stream_fd, &request, fd);
	}
}

void bridges_catch_up(void)
{
	struct bridge *bridge, *next;

	LL_FOREACH_SAFE(bridges, bridge, next) {
		if (bridge->listener.added)
			on_connection(&bridge->listener, EPOLLIN);
		forget_if_gone(bridge);
	}
}

void bridges_for_each_busy(void (*visit)(const struct conduit *, void *), void *context)
{
	for (const struct bridge *bridge = bridges; bridge; bridge = bridge->next)
		if (bridge->conduit.channel && conduit_is_busy(&bridge->conduit))
			visit(&bridge->conduit, context);
}

static bool on_message(struct channel *unused, struct bh_reader bytes)
{
	struct conduit_message message;
	struct bridge *bridge;

	bh_read(&bytes, &message, sizeof(message));
	bridge = find(message.id);
	if (bridge && bridge->fifo)
		fifo_receive(bridge->fifo, &message, bytes);
	else if (bridge && message.op == CONDUIT_DATA)
		conduit_take(&bridge->conduit, &message, bytes);
	else if (bridge)
		conduit_want(&bridge->conduit);
	return true;
}

void bridges_connect(int stream_fd)
{
	struct bh_err ignored; /* the host then finds the channel's end */

	channel.loop = agent_loop;
	channel_open(&channel, stream_fd, &ignored);
}

static char *path_in_share(const Net__Socket *wanted, const char *prefix)
{
	return bh_format(AGENT_SHARE FS_BRIDGE_PATH, wanted->superblock, prefix, wanted->node);
}

/* Returns the socket that stands in the guest for the host's server. */
static int bind_proxy(struct bridge *bridge, const Net__Socket *wanted, struct bh_err *err)
{
	bool is_stream = wanted->kind == NET__SOCKET__KIND__STREAM;
	bh_auto(bh_closep) int fd = socket(
		AF_UNIX, (is_stream ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	bh_auto(bh_freep) char *path =
		wanted->has_node ? path_in_share(wanted, FS_BIND_PREFIX) : bh_strdup(wanted->path);
	struct sockaddr_un address = { AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	if (!wanted->has_node) {
		bridge->own_path = bh_strdup(path);
		if (bh_make_dirs(dirname(path), 0755, err) < 0)
			return bh_err_result(err);
	}
	if (fd < 0 || bind(fd, &address, sizeof(address)) < 0 ||
	    (is_stream && listen(fd, SOMAXCONN) < 0) ||
	    (bridge->own_path && (chown(bridge->own_path, wanted->uid, wanted->gid) < 0 ||
				  chmod(bridge->own_path, wanted->mode) < 0)))
		return bh_fail(err, errno, "listen on %s", address.sun_path);
	return bh_take_fd(&fd);
}

static int open_datagram_sink(struct conduit *conduit)
{
	return net_unix_dial(bh_container_of(conduit, struct bridge, conduit)->path_fd, SOCK_DGRAM,
			     0, 0);
}

static int start(struct bridge *bridge, const Net__Socket *wanted, struct bh_err *err)
{
	static const struct conduit_ops datagram_ops = { open_datagram_sink };
	bh_auto(bh_freep) char *path = path_in_share(wanted, "");
	int fd;

	channel.loop = agent_loop;
	if (wanted->has_node && (bridge->path_fd = open(path, O_PATH | O_CLOEXEC)) < 0)
		return bh_fail(err, errno, "find the file in the guest");
	if (wanted->kind == NET__SOCKET__KIND__FIFO)
		return fifo_start(bridge, &channel, err);
	if (wanted->kind == NET__SOCKET__KIND__DATAGRAM)
		conduit_init(&bridge->conduit, &datagram_ops, &channel, wanted->id, false);
	if (wanted->serves) {
		bridge->binder.fd = bh_take_fd(&latest_binder);
		return bridge->binder.fd < 0
			       ? 0
			       : bh_loop_add(agent_loop, &bridge->binder, EPOLLIN, err);
	}
	fd = bind_proxy(bridge, wanted, err);
	if (fd < 0)
		return fd;
	if (wanted->kind == NET__SOCKET__KIND__DATAGRAM) {
		conduit_set_source(&bridge->conduit, fd);
		return 0;
	}
	bridge->listener.fd = fd;
	return bh_loop_add(agent_loop, &bridge->listener, EPOLLIN | EPOLLET, err);
}

int bridge_add(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	const Net__Socket *wanted = request;
	struct bridge *bridge = bh_new(struct bridge);

	*bridge = (struct bridge){
		{ RELAY_UNIX, wanted->id }, .path_fd = -1,	    wanted->serves,
		{ -1, on_connection },	    { -1, on_binder_exit },
	};
	bridge->request.to = net_endpoint_make(AF_INET6, wanted->key.data, 0);
	LL_PREPEND(bridges, bridge);
	if (start(bridge, wanted, err) == 0)
		return 0;
	forget(bridge);
	return bh_err_result(err);
}

int bridge_remove(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	const Net__Socket *unwanted = request;
	struct bridge *bridge = find(unwanted->id);

	if (!bridge)
		return bh_refuse(err, ESRCH, "there is no socket %u", unwanted->id);
	forget(bridge);
	return 0;
}

int bridge_use_fifo(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	const Net__FifoUse *request = message;
	struct bridge *bridge = find(request->id);

	if (!bridge || !bridge->fifo)
		return bh_refuse(err, ESRCH, "there is no FIFO %u", request->id);
	return fifo_use(bridge->fifo, (pid_t)request->thread, call);
}

int bridge_describe_bind(struct ttrpc_call *call, const void *message, struct bh_err *err)
{
	pid_t thread = (pid_t)((const Net__Thread *)message)->id;
	Net__Binding reply = NET__BINDING__INIT;
	bh_auto(bh_closep) int fd = -1;
	struct thread_call binding;
	int type;

	if (thread_read_call(thread, &binding) && binding.number == SYS_bind)
		fd = thread_copy_fd(thread, (int)binding.arguments[0]);
	type = net_get_option(fd, SOL_SOCKET, SO_TYPE);
	if (type != SOCK_STREAM && type != SOCK_DGRAM)
		return bh_refuse(err, ESRCH, "the thread is binding no socket that can be joined");
	bh_closep(&latest_binder);
	latest_binder = thread_open_process(thread);
	reply.kind = type == SOCK_DGRAM ? NET__SOCKET__KIND__DATAGRAM : NET__SOCKET__KIND__STREAM;
	return ttrpc_reply(call, &reply);
}
