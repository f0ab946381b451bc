/* Unix sockets in the file system, each known by an O_PATH descriptor of its file. */
#pragma once

#include <sys/types.h>

/*
 * Returns SOCK_STREAM if a server listens there, SOCK_DGRAM if a socket of that type is bound,
 * -ECONNREFUSED if no socket is, or another -errno. The server does not notice.
 */
int net_unix_probe(int path_fd);

/*
 * Returns a new, non-blocking socket that is connected to it, or -errno. It connects with these
 * ids, so that a server which asks does not take its client for root. Without privilege they stay
 * ours. Access to the file is always ours: the client's own kernel has checked that, with its
 * groups.
 */
int net_unix_dial(int path_fd, int type, uid_t uid, gid_t gid);

/* Takes a connection, and gives its client's ids. Returns a non-blocking socket, or -errno. */
int net_unix_accept(int listener_fd, uid_t *uid, gid_t *gid);
