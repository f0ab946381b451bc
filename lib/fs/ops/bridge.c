#include "fs/ops/bridge.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/fd.h"
#include "fs/nodes/resolve.h"
#include "fs/nodes/superblock.h"

/* The agent is the guest's end of every bridge, so its own requests must not wait for one. */
#define AGENT_PID 1

void fs_bridge_start(struct fs_server *server, int socket_fd, bool only_named)
{
	struct fs_bridging *bridging = &server->bridging;

	if (bridging->active) {
		close(socket_fd);
		return;
	}
	pthread_mutex_init(&bridging->lock, NULL);
	bridging->socket_fd = socket_fd;
	bridging->only_named = only_named;
	bridging->active = true;
}

static bool is_in_volume(const struct fs_node *node)
{
	return node->mount.superblock == FS_SUPERBLOCK_VOLUMES ||
	       (node->mount.superblock == FS_SUPERBLOCK_MAIN && !node->mount.root_has_main);
}

bool fs_bridge_covers(const struct fs_server *server, const struct fs_node *node)
{
	if (!server->bridging.active || node->serves || !is_in_volume(node))
		return false;
	return S_ISFIFO(node->identity.type) ||
	       (S_ISSOCK(node->identity.type) && !server->bridging.only_named);
}

/* Returns the descriptor that comes with the answer, or -1. */
static int ask(struct fs_server *server, const struct fs_bridge_request *request,
	       const struct bh_fds *fds)
{
	bh_auto(bh_fds_close) struct bh_fds answer = { .fd = { -1 } };
	struct fs_bridging *bridging = &server->bridging;
	bh_guard(&bridging->lock);

	if (bh_send(bridging->socket_fd, request, sizeof(*request), fds, 0) > 0)
		bh_receive(bridging->socket_fd, &(char){ 0 }, 1, &answer, 0);
	return bh_take_fd(&answer.fd[0]);
}

static void tell(struct fs_server *server, enum fs_bridge_op op, uint32_t thread,
		 struct fs_node *node, int socket_fd)
{
	const struct fs_bridge_request request = { op, thread, fs_synthetic_id(&node->mount),
						   node->id };
	bh_auto(fs_fd_putp) struct fs_fd *fd = NULL;

	node->bridged = true;
	if (fs_node_open(&server->nodes, node, FS_TO_READ, &fd, NULL) == 0)
		ask(server, &request,
		    &(struct bh_fds){ socket_fd < 0 ? 1 : 2, { fd->fd, socket_fd } });
}

void fs_bridge_use(struct fs_server *server, const struct fs_request *request)
{
	if (fs_bridge_covers(server, request->node) && request->header.pid != AGENT_PID)
		tell(server, FS_BRIDGE_USE, request->header.pid, request->node, -1);
}

int fs_bridge_bind(struct fs_server *server, const struct fs_request *request, int dir_fd,
		   const char *name, mode_t mode)
{
	const struct fs_bridge_request making = { FS_BRIDGE_MAKE, request->header.pid };
	struct sockaddr_un address = { AF_UNIX };
	bh_auto(bh_closep) int fd = -1;
	int length = snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s",
			      fs_fd_path(dir_fd).text, name);

	if (S_ISSOCK(mode) && server->bridging.active && !server->bridging.only_named &&
	    is_in_volume(request->node) && (size_t)length < sizeof(address.sun_path))
		fd = ask(server, &making, NULL);
	if (fd < 0)
		return -ENOSYS;
	if (fchmod(fd, mode & ALLPERMS) < 0 || bind(fd, &address, sizeof(address)) < 0)
		return errno == EADDRINUSE ? -EEXIST : fs_result(-1);
	return bh_take_fd(&fd);
}

void fs_bridge_hand_over(struct fs_server *server, struct fs_request *request, uint64_t node_id,
			 int socket_fd)
{
	if (fs_request_other(server, request, node_id) != 0)
		return;
	request->other->serves = true;
	tell(server, FS_BRIDGE_MADE, request->header.pid, request->other, socket_fd);
}
