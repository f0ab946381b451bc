/*
 * The TCP or unix socket at one end of a relayed connection. Its peer sees a clean end only after
 * relay_socket_end. Any other close, even the death of this process, is a reset. No call blocks.
 */
#pragma once

#include <sys/types.h>

#include "base/macro.h"

struct relay_socket {
	int fd; /* stays its owner's */
	bool is_unix;
	bool holds_byte;   /* of a unix socket: the last byte that was read is still queued */
	bool reset;	   /* the kernel says so only once, and then reads give a clean end */
	bool broken;	   /* nothing more can be sent */
	bool blocked;	   /* the last write found no room */
	bool shut;	   /* relay_socket_end was called */
	uint64_t progress; /* grows whenever the peer takes bytes */
	int queued;	   /* the size of the send queue at the last look */
};

/* Sets a socket up for relaying. Its connection may still be in progress. */
void relay_socket_init(struct relay_socket *socket, int fd);

/*
 * Returns how a dial ended, once the socket is writable. One that was accepted and then reset has
 * worked, since the server's bytes may be waiting.
 */
int relay_socket_dial_result(struct relay_socket *socket);

/* Takes note of what poll or epoll has said about it. */
void relay_socket_note(struct relay_socket *socket, uint32_t events);

/* Reads data. Returns a size, 0 at a clean end, -ECONNRESET or -EAGAIN. */
ssize_t relay_socket_read(struct relay_socket *socket, void *out, size_t size);

/* Writes data. Returns a size, -EPIPE or -EAGAIN. */
ssize_t relay_socket_write(struct relay_socket *socket, const void *data, size_t size);

/* Gives the peer a clean end, after what has been written. */
void relay_socket_end(struct relay_socket *socket);

/* Whether the peer has all that was written, so that no reset could take it away. */
bool relay_socket_is_flushed(struct relay_socket *socket);
