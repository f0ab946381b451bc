/*
 * Carries connections between sockets on the host side and sockets in the guest. Each is a vsock
 * stream of its own, which opens with a request and then carries frames (relay/stream.h) in
 * both directions. Both sides run this code; on the host, requests and bytes are the hostile
 * guest's.
 */
#pragma once

#include "base/loop.h"
#include "net/endpoint.h"
#include "relay/socket.h"

/* vsock ports. The guest listens on RELAY_PORT, and the host on both. */
#define RELAY_PORT 1030
#define RELAY_PORT_EGRESS 1031
/* The host connects from these, which are clear of those that name stdio streams. */
#define RELAY_HOST_PORT_FIRST 0x40000000
#define RELAY_HOST_PORT_COUNT 0x40000000

#define RELAY_DNS_PORT 53

#define RELAY_CONNECTIONS_MAX 32768
/* What a guest under a policy can make the host hold. */
#define RELAY_CONFINED_CONNECTIONS_MAX 1024
#define RELAY_DATAGRAM_MAX 1232
#define RELAY_TIMEOUT_MS 30000

enum relay_kind {
	/* To RELAY_PORT_EGRESS. One byte answers: 0 once `to` has accepted, or an errno. */
	RELAY_CONNECT = 1,
	/* To RELAY_PORT_EGRESS. size bytes follow; the stream back is the one reply. */
	RELAY_DATAGRAM,
	/*
	 * To the host's RELAY_PORT: a connection to the unix socket with this id. Any process in
	 * the guest can reach that port, so the address in `to` is a key that only the agent is
	 * told. To the guest: a connection to the guest's socket with this id.
	 */
	RELAY_UNIX,
	/* To the guest: a connection that `from` made to `to`. */
	RELAY_INGRESS,
	/* To the guest. Each stream becomes a channel: that of ports.h, and that of conduit.h. */
	RELAY_PORTS,
	RELAY_CONDUITS,
	/* To the host's RELAY_PORT, with an id and a key: the guest's socket has been closed. */
	RELAY_UNIX_GONE,
};

struct relay_request {
	uint32_t kind;
	uint32_t id;
	uint32_t size;
	struct net_endpoint to, from;
	uint32_t uid, gid; /* for RELAY_UNIX, the client's */
};

/* A valid request, as a dial sees it. */
struct relay_call {
	struct relay_request request;
	const void *datagram; /* of request.size bytes */
	int stream_fd;
};

/* What a dial returns when it has kept the stream for itself. */
#define RELAY_TAKEN (-EALREADY)

/* Connections on one loop. Fill in loop, and dial if it serves. */
struct relay_set {
	struct bh_loop *loop;
	/* Returns a non-blocking socket, whose connection may be in progress, or -errno. */
	int (*dial)(struct relay_set *set, const struct relay_call *call);
	bool quiet;    /* see struct relay_link */
	bool confined; /* it has the lower limit */
	struct relay *relays;
	unsigned count;
	uint64_t last_id;
};

/* The next three take their descriptors, and close them if the set is full. */

/* Reads a request from a new stream, dials, and copies. */
void relay_serve(struct relay_set *set, int stream_fd);
/* Sends a request that has no answer, and copies. */
void relay_forward(struct relay_set *set, int stream_fd, const struct relay_request *request,
		   int socket_fd);
/* Copies until each direction has ended or failed. */
void relay_join(struct relay_set *set, int stream_fd, int socket_fd);

/* A connection whose other side has yet to deliver all that its socket gives, up to the end. */
struct relay_sender {
	uint64_t id;
	const struct relay_socket *socket;
	uint64_t progress; /* grows as long as the far peer takes bytes */
};

void relay_for_each_sender(const struct relay_set *set,
			   void (*visit)(const struct relay_sender *sender, void *context),
			   void *context);

/* Closes every connection. Each peer that has not been given a clean end gets a reset. */
void relay_set_clear(struct relay_set *set);

/* Whether a request's fields are in range. It says nothing of what its sender may do. */
bool relay_request_is_valid(const struct relay_request *request);

/* A dial for RELAY_CONNECT and RELAY_DATAGRAM that allows every address. */
int relay_dial_out(struct relay_set *set, const struct relay_call *call);

/*
 * Returns the next stream from a socket of vm_listen's, -EAGAIN if there is none, or -EPIPE at the
 * end.
 */
int relay_accept(int listener_fd);
