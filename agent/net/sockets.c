/* Unix sockets in the guest that lead to sockets of the host's. */
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <utlist.h>

#include "agent/net/net.h"
#include "base/alloc.h"
#include "base/file.h"

struct listener {
	struct relay_request request;
	struct bh_watch watch;
	struct listener *next;
};

static struct listener *listeners;

static void on_connection(struct bh_watch *watch, uint32_t events)
{
	const struct listener *listener = bh_container_of(watch, struct listener, watch);
	struct bh_err ignored;
	int fd;

	while ((fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0) {
		struct relay_request request = listener->request;
		int stream_fd = -1;
		struct ucred client;

		if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &client,
			       &(socklen_t){ sizeof(client) }) == 0)
			stream_fd = agent_dial_host(RELAY_PORT, &ignored);
		if (stream_fd < 0) {
			close(fd);
			continue;
		}
		request.uid = client.uid;
		request.gid = client.gid;
		relay_forward(&net_relays, stream_fd, &request, fd);
	}
}

void net_sockets_accept_all(void)
{
	struct listener *listener;

	LL_FOREACH(listeners, listener)
		on_connection(&listener->watch, EPOLLIN);
}

static int listen_at(const Net__Socket *wanted, struct bh_err *err)
{
	bh_auto(bh_closep) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", wanted->path);
	if (fd < 0 || bind(fd, &address, sizeof(address)) < 0 ||
	    chown(wanted->path, wanted->uid, wanted->gid) < 0 ||
	    chmod(wanted->path, wanted->mode) < 0 || listen(fd, SOMAXCONN) < 0)
		return bh_fail(err, errno, "listen on %s", wanted->path);
	return bh_take_fd(&fd);
}

int net_socket_add(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	const Net__Socket *wanted = request;
	bh_auto(bh_freep) char *folder = bh_strdup(wanted->path);
	struct listener *listener;
	int fd = bh_make_dirs(dirname(folder), 0755, err) ?: listen_at(wanted, err);

	if (fd < 0)
		return fd;
	listener = bh_new(struct listener);
	*listener = (struct listener){ { RELAY_UNIX, wanted->id }, { fd, on_connection } };
	listener->request.to = net_endpoint_make(AF_INET6, wanted->key.data, 0);
	LL_PREPEND(listeners, listener);
	return bh_loop_add(agent_loop, &listener->watch, EPOLLIN | EPOLLET, err);
}

int net_socket_remove(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	const Net__Socket *unwanted = request;
	struct listener *listener;

	LL_SEARCH_SCALAR(listeners, listener, request.id, unwanted->id);
	if (!listener)
		return bh_refuse(err, ESRCH, "there is no socket %u", unwanted->id);
	LL_DELETE(listeners, listener);
	bh_loop_close(agent_loop, &listener->watch);
	free(listener);
	unlink(unwanted->path);
	return 0;
}
