/* Unix sockets in the guest that lead to sockets of the host's. */
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <utlist.h>

#include "agent/net/net.h"
#include "base/alloc.h"
#include "base/file.h"

struct doorway {
	struct relay_request request;
	struct bh_watch watch;
	struct doorway *next;
};

static struct doorway *doorways;

static void on_connection(struct bh_watch *watch, uint32_t events)
{
	const struct doorway *doorway = bh_container_of(watch, struct doorway, watch);
	struct bh_err ignored;
	int fd;

	while ((fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0) {
		struct relay_request request = doorway->request;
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
	struct doorway *doorway;

	LL_FOREACH(doorways, doorway)
		on_connection(&doorway->watch, EPOLLIN);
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
	struct doorway *doorway;
	int fd = bh_make_dirs(dirname(folder), 0755, err) ?: listen_at(wanted, err);

	if (fd < 0)
		return fd;
	doorway = bh_new(struct doorway);
	*doorway = (struct doorway){ { RELAY_UNIX, wanted->id }, { fd, on_connection } };
	doorway->request.to = net_endpoint_make(AF_INET6, wanted->key.data, 0);
	LL_PREPEND(doorways, doorway);
	return bh_loop_add(agent_loop, &doorway->watch, EPOLLIN | EPOLLET, err);
}

int net_socket_remove(struct ttrpc_call *call, const void *request, struct bh_err *err)
{
	const Net__Socket *unwanted = request;
	struct doorway *doorway;

	LL_SEARCH_SCALAR(doorways, doorway, request.id, unwanted->id);
	if (!doorway)
		return bh_refuse(err, ESRCH, "there is no socket %u", unwanted->id);
	LL_DELETE(doorways, doorway);
	bh_loop_close(agent_loop, &doorway->watch);
	free(doorway);
	unlink(unwanted->path);
	return 0;
}
