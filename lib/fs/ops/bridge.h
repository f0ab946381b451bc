/*
 * Has the supervisor join the sockets and FIFOs in volumes to the guest's: see
 * protocol/fs_bridge.h. The guest's kernel opens those without us. But it first checks their
 * permissions, and so asks for attributes that it may not cache.
 */
#pragma once

#include "fs/ops/place.h"

/* Takes the socket. Only the first call counts. */
void fs_bridge_start(struct fs_server *server, int socket_fd, bool only_named);

/* Says whether the supervisor must hear of each use of a node. It needs no lock. */
bool fs_bridge_covers(const struct fs_server *server, const struct fs_node *node);

/* Tells it of one, if so. */
void fs_bridge_use(struct fs_server *server, const struct fs_request *request);

/*
 * Returns a socket that is bound at a new name in a directory, or -errno, or -ENOSYS if a plain
 * file will do.
 */
int fs_bridge_bind(struct fs_server *server, const struct fs_request *request, int dir_fd,
		   const char *name, mode_t mode);

/* Hands that socket over, once the name has a node. */
void fs_bridge_hand_over(struct fs_server *server, struct fs_request *request, uint64_t node_id,
			 int socket_fd);
